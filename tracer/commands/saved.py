"""`tracer view` and `tracer diff`, which read saved reports."""

from __future__ import annotations

import argparse
import glob
import os
import re
import sys
import webbrowser
from pathlib import Path

from tracer.commands import outputs
from tracer.commands.status import UsageError
from tracer.report import Report, page
from tracer.report.codec import ReportError
from tracer.report.diff import render as render_diff
from tracer.report.layout import printable


def view(options: argparse.Namespace) -> int:
    names = _with_ranks(options.reports)
    reports = sorted(map(_load, names), key=lambda report: report.run.rank or 0)
    beside = re.sub(r"\.rank\d+(?=\.[^.]*$)", "", names[0]) if len(names) > 1 else names[0]
    name = options.output or _page_beside(beside)
    path = outputs.check(name, names)
    outputs.write(path, page.render(*reports))
    print(f"Wrote {printable(name)}", file=sys.stdout if path.is_file() else sys.stderr)
    if not options.output and _has_screen():
        webbrowser.open(path.as_uri())
    return 0


def diff(options: argparse.Namespace) -> int:
    render_diff(_load(options.old), _load(options.new)).show()
    return 0


def _with_ranks(names: list[str]) -> list[str]:
    """The name that was given to `explain --json` stands for the files that the ranks wrote in its place."""
    stem, suffix = map(glob.escape, os.path.splitext(names[0]))
    if len(names) > 1 or os.path.exists(names[0]):
        return names
    return sorted(glob.glob(f"{stem}.rank[0-9]*{suffix}"), key=lambda name: (len(name), name)) or names


def _load(name: str) -> Report:
    try:
        return Report.load(name)
    except OSError as error:
        raise UsageError(f"can't read {name}: {error.strerror}") from None
    except ReportError as error:
        raise UsageError(str(error)) from None


def _page_beside(report: str) -> str:
    path = Path(report).with_suffix(".html")
    if os.path.isfile(path) and os.access(path, os.R_OK) and page.SIGNATURE.encode() not in path.read_bytes():
        raise UsageError(f"{path} exists and isn't a report's page; choose a name with --output")
    return str(path)


def _has_screen() -> bool:
    """Whether to open a browser. Over ssh, `webbrowser` would start a text browser, which can't show the page."""
    desktop = sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    return bool(os.environ.get("BROWSER")) or (desktop and sys.stdout.isatty())
