"""Compares TensorFlow with both executor modes and with the ONNX export, on seeded random graphs.

    python -m tests.conformance.random_graphs 500 --seed 0 --keep failures

Graph number N is the same whatever the count, so `1 --seed N` repeats one.
"""

import argparse
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import tfthaw
from tests.conformance.graph_maker import make_graph
from tfthaw.conformance.report import Report
from tfthaw.conformance.reports.text import reason

ENGINES = ("cpu", "cpu-unoptimised", "onnx")


def check_graph(seed, folder, engines=ENGINES, edge_cases=False, keep=None):
    """A report for each engine. TensorFlow runs once, and the later engines replay its recording."""
    graph, outputs = make_graph(seed)
    case, reports = Path(folder, str(seed)), {}
    for engine in engines:
        options = {"engine": engine, "reduce": keep and Path(keep, f"{seed}-{engine}")}
        try:
            if (case / "case.json").exists():
                reports[engine] = tfthaw.compare(case, **options)
            else:
                options |= {"outputs": outputs, "seed": seed, "trials": 2, "edge_cases": edge_cases, "record": case}
                reports[engine] = tfthaw.compare(graph, **options)
        except tfthaw.Error as error:
            reports[engine] = Report(str(seed), error=str(error))
        except Exception:
            reports[engine] = Report(str(seed), error=traceback.format_exc(limit=-2))
    return reports


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=0, help="the number of the first graph")
    parser.add_argument("--engines", default=",".join(ENGINES))
    parser.add_argument("--edge-cases", action="store_true")
    parser.add_argument("--keep", metavar="DIR", help="save a reduced case for each difference")
    parser.add_argument("--verbose", action="store_true", help="print the whole report of each failure")
    arguments = parser.parse_args()
    tally, failed = Counter(), False
    for seed in range(arguments.seed, arguments.seed + arguments.count):
        with tempfile.TemporaryDirectory() as folder:
            reports = check_graph(seed, folder, arguments.engines.split(","), arguments.edge_cases, arguments.keep)
        for engine, report in reports.items():
            tally[engine, report.verdict] += 1
            if not report.ok:
                failed = True
                print(seed, engine, report.verdict, report if arguments.verbose else reason(report), flush=True)
        if (done := seed + 1 - arguments.seed) % 50 == 0:
            print(f"{done} of {arguments.count} done", file=sys.stderr, flush=True)
    for (engine, verdict), count in sorted(tally.items()):
        print(f"{engine}: {count} {verdict}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
