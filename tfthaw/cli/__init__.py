"""The command line. Each command is a module here, and imports the library only when it runs."""

import sys
from typing import Annotated

import typer

from tfthaw.cli import batch, bench, compare, inspect, ops, run
from tfthaw.errors import Error
from tfthaw.text import printable

BAD_INPUT = 2

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(inspect.inspect)
app.command()(run.run)
app.command()(compare.compare)
app.command()(bench.bench)
app.command()(batch.batch)
app.command()(ops.ops)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("tfthaw", version("tfthaw"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Load, run, convert and check TensorFlow models without TensorFlow."""


def main() -> None:
    try:
        app(prog_name="tfthaw")
    except Error as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(BAD_INPUT)
