"""tfthaw bench"""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tfthaw.cli import options, reading
from tfthaw.cli.compare import read_shapes
from tfthaw.cli.output import print_json, print_table
from tfthaw.text import printable

if TYPE_CHECKING:
    from tfthaw.bench.benchmark import Entry, Results

STEPS_SHOWN = 15
FUSED_SHOWN = 3
HEADINGS = ("engine", "import", "load", "first answer", "p50", "p90", "p99", "runs", "peak memory", "p50 / tfthaw's")


def bench(
    path: Annotated[Path, typer.Argument(metavar="MODEL", help="A model or a case folder.")],
    against: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Also time tensorflow, onnxruntime or both.")
    ] = None,
    profile: Annotated[bool, typer.Option("--profile", help="List the slowest nodes.")] = False,
    runs: Annotated[int | None, typer.Option(min=1, metavar="N", help="Time exactly this many runs.")] = None,
    seconds: Annotated[float, typer.Option(min=0, metavar="X", help="How long to time each engine.")] = 2,
    inputs: options.Inputs = None,
    feeds: options.FeedFiles = None,
    shape: Annotated[list[str] | None, typer.Option(metavar="NAME=2,3", help="The shape of a generated input.")] = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The same seed generates the same inputs.")] = 0,
    outputs: options.Outputs = None,
    init: options.Init = None,
    signature: options.Signature = None,
    tags: options.Tags = None,
    device: options.Device = "cpu",
    threads: options.Threads = None,
    as_json: options.AsJson = False,
) -> None:
    """Measure a model's load time, latency and peak memory, alone or against other engines.

    Exits with 1 if an engine's answer differs, and with 2 if one cannot run the model.
    """
    from dataclasses import asdict

    from tfthaw.bench.benchmark import Benchmark
    from tfthaw.conformance.comparison import Comparison
    from tfthaw.conformance.settings import Settings

    settings = Settings(
        outputs=options.names(outputs) or None,
        init=options.names(init) if init else None,
        signature=signature,
        tags=tags,
        seed=seed,
        shapes=read_shapes(shape),
        threads=threads,
    )
    comparison = Comparison(path, None, settings)
    benchmark = Benchmark(comparison, reading.read_feeds(comparison, inputs, feeds), device, runs, seconds)
    results = benchmark.run(options.names(against), profile)
    if as_json:
        print_json(asdict(results))
    else:
        _print(results)
    raise typer.Exit(results.exit_status)


def _print(results: "Results") -> None:
    checked = f", answers checked against {results.reference}" if results.reference else ""
    print(printable(f"{results.model}: {results.threads} thread{'s' * (results.threads > 1)}{checked}"))
    print_table(f"Inputs ({results.source_of_inputs})", results.inputs.items())
    if rows := [_row(entry, results.entries[0]) for entry in results.entries if entry.timing]:
        print_table("Times", [HEADINGS, *rows])
    print_table("Not timed", ([each.engine, each.status, each.reason] for each in results.entries if not each.timing))
    steps = results.profile[:STEPS_SHOWN]
    print_table(
        "Slowest nodes",
        (
            [_time(each["seconds"]), f"{each['share']:.1%}", _short(each["node"]), each["op"], _fused(each["with"])]
            for each in steps
        ),
    )


def _row(entry: "Entry", ours: "Entry") -> list[str]:
    assert entry.timing is not None
    timing, latency = entry.timing, entry.timing["latency_seconds"]
    return [
        f"{entry.engine} {entry.version}",
        *(_time(timing[f"{stage}_seconds"]) for stage in ("import", "load", "first_answer")),
        *(_time(latency[percentile]) for percentile in ("p50", "p90", "p99")),
        f"{timing['runs']:,}",
        f"{timing['peak_memory_bytes'] / 2**20:,.0f} MiB",
        f"{latency['p50'] / ours.timing['latency_seconds']['p50']:.2f}" if ours.timing else "-",
    ]


def _time(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.9995e-3 else f"{seconds * 1e6:.3g} us"


def _short(name: str) -> str:
    """TensorFlow Lite joins the names of all the nodes that it fuses."""
    return re.sub(";.+", ";...", name)


def _fused(names: list[str]) -> str:
    more = f" and {len(names) - FUSED_SHOWN} more" * (len(names) > FUSED_SHOWN)
    return f"with {', '.join(map(_short, names[:FUSED_SHOWN]))}{more}" if names else ""
