"""Compares two reports for `tracer diff`. Findings are matched by their source code, since line numbers move."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath

from rich.text import Text

from tracer.report import summary, wording
from tracer.report.layout import Drawing, Sheet, plain, prose
from tracer.report.records import Findings, Interruption, Recompile

_ALIKE = 0.7
"""How similar an edited line must be to count as the same line."""
_NEIGHBOURS = (-2, -1, 1, 2)


@dataclass(frozen=True, eq=False)
class Entry:
    """A break, a recompilation or a fallback, with what is needed to recognise it in another report."""

    kind: str
    """A reason, or the value that changed: only entries of one kind can be the same."""
    message: str
    where: str
    file_name: str
    function: str
    line: int
    code: str
    neighbours: tuple[str, ...]
    count: int


@dataclass(frozen=True)
class Changes:
    gone: list[Entry]
    new: list[Entry]
    kept: list[tuple[Entry, Entry]]


def compare(old: Findings, new: Findings) -> dict[str, Changes]:
    return {
        "Graph breaks": _match(_entries(old, old.breaks), _entries(new, new.breaks)),
        "Recompilations": _match(_entries(old, old.recompiles), _entries(new, new.recompiles)),
        "Fallbacks": _match(_entries(old, old.fallbacks), _entries(new, new.fallbacks)),
    }


def render(old: Findings, new: Findings) -> Drawing:
    return Drawing(functools.partial(_draw, old, new))


def _entries(findings: Findings, items: Sequence[Interruption | Recompile]) -> list[Entry]:
    lines = functools.cache(lambda file: dict(enumerate(wording.source_lines(findings, file), 1)))
    entries = []
    for item in items:
        if isinstance(item, Recompile):
            kind, message, count = summary.changes_of(item)[0].subject.partition(": ")[0], item.cause, 1
        else:
            kind, message, count = item.reason, f"{item.what}  [{item.reason}]", item.count
        code, *neighbours = (lines(item.file).get(item.line + offset, "").strip() for offset in (0, *_NEIGHBOURS))
        where, file_name = wording.location(findings, item.file, item.line), PureWindowsPath(item.file).name
        entries.append(Entry(kind, message, where, file_name, item.function, item.line, code, (*neighbours,), count))
    return entries


def _match(old: list[Entry], new: list[Entry]) -> Changes:
    """Pair old entries with new ones, the most alike first."""
    pairs = [(likeness, a, b) for a in old for b in new if (likeness := _likeness(a, b))]
    partners: dict[Entry, Entry] = {}
    for _, a, b in sorted(pairs, key=lambda pair: pair[0], reverse=True):
        if a not in partners and b not in partners:
            partners[a], partners[b] = b, a
    return Changes(
        gone=[entry for entry in old if entry not in partners],
        new=[entry for entry in new if entry not in partners],
        kept=[(partners[entry], entry) for entry in new if entry in partners],
    )


def _likeness(a: Entry, b: Entry) -> tuple[int, ...] | None:
    if a.kind != b.kind:
        return None
    same_code, same_function, same_file = a.code == b.code, a.function == b.function, a.file_name == b.file_name
    neighbours = sum(bool(one) and one == other for one, other in zip(a.neighbours, b.neighbours, strict=True))
    moved = same_code and bool(a.code) and (same_function or neighbours > 0)
    if not moved and not (same_function and same_file and difflib.SequenceMatcher(a=a.code, b=b.code).ratio() > _ALIKE):
        return None
    return same_code, same_function, same_file, neighbours, a.message == b.message, -abs(a.line - b.line)


def _draw(old: Findings, new: Findings, sheet: Sheet) -> None:
    for label, findings, style in (("Before", old, ""), ("After", new, "bold")):
        verdict = summary.verdict(findings)
        lines = [verdict.headline, *(gain.headline for gain in verdict.gains[:1] if gain.headline)]
        sheet.write(prose("\n".join(lines), style), label, 8)
    for title, changes in compare(old, new).items():
        if changes.gone or changes.new or changes.kept:
            sheet.heading(f"{title}: {len(changes.new)} new, {len(changes.gone)} gone, {len(changes.kept)} still there")
        for entry in changes.new:
            _entry(sheet, plain("+ new", "bold red"), entry)
        for entry in changes.gone:
            _entry(sheet, plain("- gone", "bold green"), entry)
        for before, after in changes.kept:
            remarks = [f"was {before.where}"] if before.where != after.where else []
            remarks += [f"hits {before.count:,} -> {after.count:,}"] if before.count != after.count else []
            _entry(sheet, plain("= same", "dim"), after, ", ".join(remarks))


def _entry(sheet: Sheet, label: Text, entry: Entry, remark: str = "") -> None:
    sheet.blank()
    sheet.spread(plain(entry.where, "bold") + plain(f" in {entry.function}", "dim"), plain(remark, "dim"), label, 8)
    sheet.write(prose(entry.message), indent=8)
    if entry.code:
        sheet.write(plain(entry.code, "dim"), "        │", 10)
