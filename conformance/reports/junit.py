"""For CI servers: a test suite for each model, and a test case for each output, variable and finding."""

from xml.etree import ElementTree

from tfthaw.conformance.report import Report, SuiteReport
from tfthaw.conformance.reports.text import check_note, describe, reason
from tfthaw.text import printable

_TAGS = {"differs": "failure", "weak": "skipped", "unchecked": "skipped", "error": "error"}


def as_junit(result: Report | SuiteReport) -> bytes:
    root = ElementTree.Element("testsuites", name="tfthaw compare")
    for report in result.reports if isinstance(result, SuiteReport) else [result]:
        root.append(_test_suite(report))
    _count(root)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True)


def _test_suite(report: Report) -> ElementTree.Element:
    model = printable(report.model)
    suite = ElementTree.Element("testsuite", name=model)
    rows: list[tuple[str, str, str]] = [(check.name, check.status, check_note(check)) for check in report.checks]
    rows += [(finding.where, finding.status, finding.message) for finding in report.findings]
    if report.verdict in ("error", "unchecked"):
        rows.append(("comparison", "error", reason(report)))
    details = describe(report)
    for name, status, message in rows:
        case = ElementTree.SubElement(suite, "testcase", classname=model, name=printable(name))
        if status in _TAGS:
            outcome = ElementTree.SubElement(case, _TAGS[status], message=printable(f"{status}: {message}"))
            outcome.text, details = (details, "") if _TAGS[status] != "skipped" else ("", details)
    _count(suite)
    return suite


def _count(element: ElementTree.Element) -> None:
    for name, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        element.set(name, str(sum(1 for _ in element.iter(tag))))
