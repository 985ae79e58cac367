"""Renders a report for the terminal: the verdict, and then each kind of problem, the costliest first."""

from __future__ import annotations

import functools
import itertools

from rich.text import Text

from tracer.report import summary
from tracer.report.gain import Figure
from tracer.report.layout import TONES, Drawing, Sheet, plain, prose
from tracer.report.records import Break, Finding, Findings, Frame, Interruption
from tracer.report.summary import Problem, Verdict
from tracer.report.wording import average, counted, duration, location, short_name, source_lines

_IN_FULL = 12
"""How many findings of a kind are shown in full. Later ones get two lines each."""
_ROWS = 8
_GAINS = 3
_FRAMES = 5
_BODY = 4
_FIELD = _BODY + 7
_VERDICT_FIELD = 19
_HEADINGS = {
    "fallback": "Fallbacks: code that ran natively or uncompiled",
    "break": "Graph breaks, by time lost",
    "recompile": "Recompilations, by time lost",
}


def render(findings: Findings) -> Drawing:
    return Drawing(functools.partial(_draw, findings))


def as_text(findings: Findings) -> str:
    return str(render(findings))


def _draw(findings: Findings, sheet: Sheet) -> None:
    verdict = summary.verdict(findings)
    _verdict(sheet, findings, verdict)
    hinted: dict[str, int] = {}
    for kind, problems in itertools.groupby(verdict.problems, lambda problem: problem.kind):
        sheet.heading(_HEADINGS[kind])
        for rank, problem in enumerate(problems, 1):
            if isinstance(lead := summary.lead_of(findings, problem), Interruption):
                _finding(sheet, findings, rank, lead, problem.cost)
                continue
            _recompiles(sheet, findings, rank, problem)
            hints = [
                hint if hinted.setdefault(hint, rank) == rank else f"As for {hinted[hint]}." for hint in problem.hints
            ]
            _fix(sheet, "\n".join(dict.fromkeys(hints)))


def _verdict(sheet: Sheet, findings: Findings, verdict: Verdict) -> None:
    sheet.heading("Verdict")
    for gain in verdict.gains[:_GAINS]:
        if gain.headline:
            sheet.blank()
            sheet.write(prose(gain.headline, f"bold {TONES[gain.tone]}"), indent=2)
            _figures(sheet, gain.figures)
    sheet.blank()
    sheet.write(plain(verdict.headline, f"bold {TONES[verdict.tone]}"), indent=2)
    sheet.write(prose(verdict.advice), indent=2)
    if findings.run.failure:
        sheet.write(plain(f"{findings.run.failure} This report covers what ran until then.", "red"), indent=2)
    if verdict.figures:
        uncompared = [gain.figures[0] for gain in verdict.gains[:_GAINS] if not gain.headline]
        _figures(sheet, [*verdict.figures, *uncompared])
        for title, stages in verdict.totals.items():
            times = [Text.assemble((duration(stage.seconds), "bold"), f" {stage.label}") for stage in stages]
            sheet.write(plain(" · ", "dim").join(times or [Text("0 s")]), f"  {title}", _VERDICT_FIELD)
        _functions(sheet, findings)
    if findings.run.notes:
        sheet.blank()
    for note in findings.run.notes:
        sheet.write(prose(note, "dim"), indent=2)


def _figures(sheet: Sheet, figures: list[Figure]) -> None:
    sheet.blank()
    digits = max(len(figure.value) for figure in figures)
    for figure in figures:
        label = plain(f"  {figure.label}".ljust(_VERDICT_FIELD), "dim")
        label += plain(figure.value.ljust(digits), f"bold {TONES[figure.tone]}")
        sheet.write(plain(figure.detail), label, _VERDICT_FIELD + digits + 2)


def _functions(sheet: Sheet, findings: Findings) -> None:
    functions = sorted(findings.functions, key=lambda function: (-function.break_hits, -function.calls))
    if len(functions) < 2:
        return
    sheet.blank()
    sheet.spread(plain("Traced", "dim"), plain(f"{'calls':>8}{'graphs/call':>13}{'breaks/call':>13}", "dim"), "", 2)
    for each in functions[:_ROWS]:
        graphs, breaks = average(each.graph_runs, each.traced_calls), average(each.break_hits, each.traced_calls)
        sheet.spread(plain(each.name, "bold"), plain(f"{each.calls:>8,}{graphs:>13}{breaks:>13}"), indent=2)
    _remainder(sheet, len(functions), 2)


def _finding(sheet: Sheet, findings: Findings, rank: int, finding: Interruption, cost: str) -> None:
    tone = TONES["warn" if isinstance(finding, Break) else "bad"]
    if rank <= _IN_FULL + 1:
        sheet.blank()
    _title(sheet, findings, rank, finding, cost, tone)
    sheet.write(prose(finding.what) + plain(f"  [{finding.reason}]", "dim"), indent=_BODY)
    if rank > _IN_FULL:
        return
    _place(sheet, findings, finding.stack, tone)
    if isinstance(finding, Break):
        _frames(sheet, findings, "Also", finding.also_inside)
    if finding.why:
        sheet.write(prose(finding.why), "    Why", _FIELD)
    _fix(sheet, finding.hint)


def _fix(sheet: Sheet, hint: str) -> None:
    if hint:
        sheet.write(prose(hint), plain("    Fix", "bold green"), _FIELD)


def _recompiles(sheet: Sheet, findings: Findings, rank: int, problem: Problem) -> None:
    sheet.blank()
    group = [findings.recompiles[index] for index in problem.members]
    _title(sheet, findings, rank, group[0], problem.cost, "magenta")
    leads = [recompile for recompile in group if recompile.follows is None]
    for recompile in leads[:_ROWS]:
        for index, change in enumerate(summary.changes_of(recompile)):
            sheet.write(prose(str(change)), "    and" * bool(index), _BODY + 4 * bool(index))
    _remainder(sheet, len(leads), _BODY)
    if followers := len(group) - len(leads):
        sheet.write(plain(f"and the same change in {counted(followers, 'segment')} after breaks", "dim"), indent=_BODY)
    if rank <= _IN_FULL:
        _place(sheet, findings, group[0].stack, "magenta")


def _title(sheet: Sheet, findings: Findings, rank: int, finding: Finding, cost: str, tone: str) -> None:
    where = plain(location(findings, finding.file, finding.line), "bold")
    where += plain(f" in {short_name(finding.function)}", "dim")
    sheet.spread(where, plain(cost, tone), plain(f"{rank:>2}.", f"bold {tone}"), max(_BODY, len(str(rank)) + 2))


def _place(sheet: Sheet, findings: Findings, stack: list[Frame], tone: str) -> None:
    """Shows where a finding is: the user's line, the library's line beneath it, and the user's calls that led there."""
    if not stack:
        return
    *callers, lead = [frame for frame in stack if not frame.library] or stack[-1:]
    sheet.blank()
    if source := source_lines(findings, lead.file):
        sheet.excerpt(source, lead, _BODY, tone)
        sheet.blank()
    if stack[-1] is not lead:
        sheet.write(_frame(findings, stack[-1]), "    Inside", _FIELD)
        sheet.excerpt(source_lines(findings, stack[-1].file), stack[-1], _FIELD, tone, context=0)
    _frames(sheet, findings, "From", callers[::-1])


def _frames(sheet: Sheet, findings: Findings, label: str, frames: list[Frame]) -> None:
    rows = [_frame(findings, frame) for frame in frames]
    if len(rows) > _FRAMES:
        rows[_FRAMES - 2 : -1] = [plain(f"{len(rows) - _FRAMES + 1} more", "dim")]
    if rows:
        sheet.write(Text("\n").join(rows), f"    {label}", _FIELD)


def _frame(findings: Findings, frame: Frame) -> Text:
    return plain(location(findings, frame.file, frame.line)) + plain(f" in {short_name(frame.function)}", "dim")


def _remainder(sheet: Sheet, total: int, indent: int) -> None:
    if total > _ROWS:
        sheet.write(plain(f"and {total - _ROWS:,} more, which the JSON and the page list", "dim"), indent=indent)
