"""For the terminal, and for a failed assertion."""

from collections import Counter
from collections.abc import Sequence

from tfthaw.conformance.verdicts.results import Check, Culprit, Results, Verdict
from tfthaw.conformance.verdicts.tolerances import Peak
from tfthaw.text import printable, table_lines

VERDICTS: dict[Verdict, str] = {
    "passed": "the results match",
    "weak": "the results match, but prove little",
    "differs": "the results differ",
    "unchecked": "nothing could be checked",
    "error": "the comparison could not be made",
}
COMPANIONS_SHOWN = 20
CHECK_COLUMNS = ("name", "type", "status", "largest error", "largest relative error", "rtol", "atol")


def peak_text(peak: Peak | None) -> str:
    if peak is None:
        return "-"
    return f"{peak.error:.2g} at {list(peak.at)}" if peak.error and peak.at else f"{peak.error:.2g}"


def check_cells(check: Check) -> list[str]:
    name = check.name if check.kind == "output" else f"{check.name} ({check.kind})"
    if (worst := check.worst) is None:
        return [name, "-", check.status, "-", "-", "-", "-"]
    limits = [f"{limit:g}" for limit in worst.tolerance]
    return [name, str(worst.expected), check.status, peak_text(worst.absolute), peak_text(worst.relative), *limits]


def check_note(check: Check) -> str:
    if check.float64 and check.status != "differs":
        reference, engine = check.float64
        return (
            f"{check.note}; from a float64 run, the reference is off by {reference:.2g} and the engine by {engine:.2g}"
        )
    return f"{check.note} ({check.where})" if check.status == "differs" else check.note


def _counted(count: int, status: str) -> str:
    return f"{count} {'differ' if status == 'differs' and count > 1 else status}"


def summary(report: Results) -> str:
    """One line: the verdict, and how many checks came to what, and which were not made."""
    counts = Counter(check.status for check in report.checks)
    tally = ", ".join(_counted(count, status) for status, count in counts.items())
    unchecked = ", ".join(check.name for check in report.checks if check.status == "unchecked")
    line = f"{VERDICTS[report.verdict]} ({tally}; {report.runs} run{'s' * (report.runs != 1)})"
    return f"{line}; not checked: {unchecked}" if unchecked else line


def coverage_text(report: Results) -> str:
    return ", ".join(f"{each.reached} of {each.total} {each.kind}" for each in report.coverage)


def suite_summary(reports: Sequence[Results]) -> str:
    counts = Counter(report.verdict for report in reports)
    tally = ", ".join(_counted(counts[verdict], verdict) for verdict in VERDICTS if verdict in counts)
    return f"{len(reports)} case{'s' * (len(reports) != 1)}: {tally}"


def reason(report: Results) -> str:
    """Why a report is not a plain pass, in one line."""
    if report.error is not None:
        return " ".join(report.error.split())
    if report.culprit:
        return f"{report.culprit.node} ({report.culprit.op}) {report.culprit.explanation}"
    status = report.verdict
    reasons = [finding.message for finding in report.findings if finding.status == status != "passed"]
    reasons += [f"{check.name}: {check.note}" for check in report.checks if check.status == status and check.note]
    reasons += [f"{check.name} is {check.status}: {check.note}" for check in report.checks if check.note]
    return reasons[0] if reasons else ""


def describe(report: Results) -> str:
    if report.error is not None:
        return printable(f"{report.model}: {report.error}")
    sections = [
        [f"{report.model}: {report.engine} against {report.reference}"],
        table_lines([CHECK_COLUMNS, *map(check_cells, report.checks)]),
        [f"  {check.name}: {check_note(check)}" for check in report.checks if check.note],
        table_lines([finding.where, finding.status, finding.message] for finding in report.findings),
        _culprit_lines(report.culprit) if report.culprit else [],
        [f"The inputs reached {coverage_text(report)}."] if report.coverage else [],
        [f"Note: {note}" for note in report.notes],
        [f"{report.verdict.upper()}: {summary(report)}"],
    ]
    return "\n\n".join("\n".join(map(printable, lines)) for lines in sections if lines)


def companions_text(culprit: Culprit) -> str:
    rest = len(culprit.companions) - COMPANIONS_SHOWN
    return ", ".join([*culprit.companions[:COMPANIONS_SHOWN], *[f"{rest} more"] * (rest > 0)])


def _culprit_lines(culprit: Culprit) -> list[str]:
    rows: list[tuple[str, str]] = [("found in", culprit.where)]
    rows += [("attribute", f"{name} = {value}") for name, value in culprit.attributes.items()]
    rows += [("input", f"{name} = {value}") for name, value in culprit.inputs.items()]
    if culprit.companions:
        rows.append(("tested with", companions_text(culprit)))
    if culprit.difference:
        rows.append(("result", str(culprit.difference)))
        rows += [(f"at {list(sample.at)}", str(sample)) for sample in culprit.difference.samples[1:]]
    return [f"Culprit: {culprit.node} ({culprit.op}) {culprit.explanation}", *table_lines(rows)]


def describe_suite(reports: Sequence[Results]) -> str:
    rows = table_lines([report.model, report.verdict, reason(report)] for report in reports)
    details = [describe(report) for report in reports if report.verdict == "differs"]
    return "\n\n".join([*details, "\n".join(rows), suite_summary(reports)])
