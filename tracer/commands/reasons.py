"""`tracer reasons`: the catalogue, for the terminal and as the reference page."""

from __future__ import annotations

import argparse
import difflib
import functools
import string

from tracer.commands.status import UsageError
from tracer.reasons import CATALOGUE, Reason
from tracer.report.layout import Drawing, Sheet, plain, prose

_PREFACE = """\
# Reasons for breaks and fallbacks

Every graph break and every fallback in a report has one of these reasons. `tracer reasons SLUG` prints an entry.
A word in capitals stands for what the report fills in.

<!-- Generated from tracer/reasons.py: tracer reasons --markdown > docs/reasons.md -->
"""


def run(options: argparse.Namespace) -> int:
    reasons = [CATALOGUE[slug] for slug in sorted(CATALOGUE)] if options.slug is None else [_find(options.slug)]
    if options.markdown:
        print(_PREFACE, *map(_section, reasons), sep="\n", end="")
    elif options.slug is None:
        Drawing(functools.partial(_index, reasons)).show()
    else:
        Drawing(functools.partial(_entry, reasons[0])).show()
    return 0


def _find(word: str) -> Reason:
    slug = word.strip("[] ").lower().replace("_", "-")
    if slug in CATALOGUE:
        return CATALOGUE[slug]
    close = difflib.get_close_matches(slug, CATALOGUE, n=1)
    advice = f"did you mean {close[0]}?" if close else "`tracer reasons` lists them"
    raise UsageError(f"there is no reason called {word!r}; {advice}")


def _what(reason: Reason) -> str:
    """The reason's message, with the name of each placeholder in capitals."""
    return "".join(text + (blank or "").upper() for text, blank, _, _ in string.Formatter().parse(reason.what))


def _index(reasons: list[Reason], sheet: Sheet) -> None:
    indent = max(len(reason.slug) for reason in reasons) + 2
    for reason in reasons:
        sheet.write(prose(_what(reason)), plain(reason.slug, "bold"), indent)
    sheet.blank()
    sheet.write(prose("`tracer reasons SLUG` says why, and what to write instead.", "dim"))


def _entry(reason: Reason, sheet: Sheet) -> None:
    sheet.write(plain(reason.slug, "bold"))
    sheet.blank()
    sheet.write(prose(_what(reason)), "What", 6)
    sheet.write(prose(reason.why), "Why", 6)
    sheet.write(prose(reason.hint), plain("Fix", "bold green"), 6)


def _section(reason: Reason) -> str:
    return f"## {reason.slug}\n\n> {_what(reason)}\n\n{reason.why}\n\n**Fix.** {reason.hint}\n"
