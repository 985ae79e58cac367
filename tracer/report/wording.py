"""Words for numbers, times and places, which the terminal and the page share."""

from __future__ import annotations

import re

from tracer.report.records import Findings

_INSTALLED = re.compile(r".*[/\\](?:site-packages|dist-packages|lib[/\\]python3\.\d+)[/\\]")


def is_installed(file: str) -> bool:
    """Whether a path lies in a package or in the standard library. It may come from another system."""
    return _INSTALLED.match(file) is not None


def short_path(findings: Findings, file: str) -> str:
    """A path relative to the installed packages, or else to the run's folder."""
    if installed := _INSTALLED.match(file):
        return file[installed.end() :]
    folder = findings.run.folder
    if folder and file.startswith((f"{folder}/", f"{folder}\\")):
        return file[len(folder) + 1 :]
    return file


def short_name(function: str) -> str:
    return function.rpartition("<locals>.")[2]


def location(findings: Findings, file: str, line: int) -> str:
    return f"{short_path(findings, file)}:{line}"


def source_lines(findings: Findings, file: str) -> list[str]:
    """A file's lines as Python counts them: `splitlines` would also split at a form feed."""
    text = findings.sources.get(file, "")
    return text.removesuffix("\n").split("\n") if text else []


def counted(number: int, noun: str, zero: str = "0") -> str:
    return f"{f'{number:,}' if number else zero} {noun}{'' if number == 1 else 's'}"


def average(total: int, calls: int) -> str:
    mean = total / max(calls, 1)
    return f"{mean:,.{2 if mean < 2 else 1}f}".rstrip("0").removesuffix(".")


def duration(seconds: float) -> str:
    for scale, unit in ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs")):
        if seconds >= scale:
            return f"{seconds / scale:,.{1 if seconds < 10 * scale else 0}f} {unit}"
    return "0 s"
