"""Runs the command line inside the test's process."""

import contextlib
import io
import sys
from unittest import mock

import pytest

from tfthaw.cli import main


def tfthaw(*arguments):
    """The exit status, standard output and standard error."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["tfthaw", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as exit,
    ):
        main()
    return exit.value.code, out.getvalue(), err.getvalue()
