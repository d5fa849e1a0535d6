"""One web page that needs no other file."""

import secrets
from pathlib import Path
from typing import Any

from tfthaw.conformance.report import Report, SuiteReport
from tfthaw.conformance.reports import figures, text
from tfthaw.text import printable


def _printed(value: Any) -> Any:
    return printable(value) if type(value) is str else value


def as_html(result: Report | SuiteReport) -> bytes:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=_printed,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    suite = result if isinstance(result, SuiteReport) else None
    page = environment.get_template("report.html").render(
        title=result.model,
        suite=suite,
        reports=[result] if suite is None else suite.reports,
        text=text,
        figures=figures,
        nonce=secrets.token_hex(12),
    )
    return page.encode()
