"""Sums a report up in a verdict, and has the wording that the terminal and the page share."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

from tracer.report.records import Finding, Findings, Recompile

Tone = Literal["good", "warn", "bad", "plain"]

NOTHING_TRACED = (
    "Put `@tracer.trace` on the function or module that you want to examine, and see that it gets called. "
    "To leave the code as it is, name the function or the module class: `tracer explain --target MODULE:NAME SCRIPT`."
)


@dataclass(frozen=True)
class Figure:
    label: str
    value: str
    detail: str
    tone: Tone


@dataclass(frozen=True)
class Verdict:
    """The top of a report: a headline, where to start, the key figures, and the time spent in each stage."""

    headline: str
    advice: str
    tone: Tone
    figures: list[Figure]
    seconds: dict[str, float]


def verdict(findings: Findings) -> Verdict:
    if not was_traced(findings):
        return Verdict("Nothing was traced.", NOTHING_TRACED, "warn", [], {})
    segments = [*findings.graphs, *findings.graphless]
    seconds = {
        "tracing": sum(segment.trace_seconds for segment in segments),
        "compiling": sum(segment.compile_seconds for segment in segments),
        "guards": sum(segment.guard_seconds for segment in segments),
        "graphs": sum(segment.run_seconds for segment in segments),
        "native": sum(stop.native_seconds for stop in findings.breaks),
    }
    tone: Tone = "bad" if findings.fallbacks else "warn" if findings.breaks or findings.recompiles else "good"
    return Verdict(_headline(findings), _advice(findings), tone, _figures(findings), seconds)


def was_traced(findings: Findings) -> bool:
    return bool(findings.functions or findings.graphs or findings.graphless or findings.fallbacks)


def graphs_per_call(findings: Findings) -> str:
    functions = findings.functions
    return average(sum(each.graph_runs for each in functions), sum(each.calls for each in functions))


def _headline(findings: Findings) -> str:
    graphs = graphs_per_call(findings)
    parts = [
        f"{graphs} graph{'' if graphs == '1' else 's'} a call",
        counted(len(findings.breaks), "graph break", zero="no"),
        counted(len(findings.recompiles), "recompilation", zero="no"),
    ]
    if findings.fallbacks:
        parts.append(counted(len(findings.fallbacks), "fallback"))
    return ", ".join(parts) + "."


def _advice(findings: Findings) -> str:
    def start_at(finding: Finding, rest: str) -> str:
        where = location(findings, finding.file, finding.line)
        if finding.stack and finding.stack[-1].library and not all(frame.library for frame in finding.stack):
            where += f", inside `{finding.stack[-1].function}`"
        return f"Start at {where}{rest.rstrip('.')}."

    if findings.fallbacks:
        fallback = findings.fallbacks[0]
        return start_at(fallback, f", where `{fallback.function}` fell back: {fallback.what}")
    if findings.breaks:
        return start_at(findings.breaks[0], f": {findings.breaks[0].what}")
    if groups := recompiles_by_place(findings):
        return start_at(groups[0][0], f", which was compiled again for {groups[0][0].cause}")
    return "Everything was captured." if findings.graphs else "The traced code ran no tensor operator."


def _figures(findings: Findings) -> list[Figure]:
    breaks, recompiles, fallbacks = findings.breaks, findings.recompiles, findings.fallbacks
    operators = counted(sum(graph.operators for graph in findings.graphs), "operator")
    calls = counted(sum(function.calls for function in findings.functions), "call")
    hits, falls = sum(stop.count for stop in breaks), sum(fallback.count for fallback in fallbacks)
    if hits and falls:
        outside = f"{hits:,} at breaks and {falls:,} in fallbacks"
    else:
        outside = (
            f"native call{'s' * (hits > 1)}, at the breaks"
            if hits
            else "runs that fell back"
            if falls
            else "nothing ran natively"
        )
    wasted = duration(sum(recompile.seconds for recompile in recompiles))
    held = f"{counted(len(findings.graphs), 'graph')} with {operators}, in {calls}"
    return [
        Figure("Graphs a call", graphs_per_call(findings), held, "plain"),
        Figure(
            "Graph breaks",
            f"{len(breaks):,}",
            f"hit {counted(hits, 'time')} in all" if breaks else "none",
            "warn" if breaks else "good",
        ),
        Figure(
            "Outside graphs",
            f"{hits + falls:,}",
            outside,
            "bad" if falls else "warn" if hits else "good",
        ),
        Figure(
            "Recompilations",
            f"{len(recompiles):,}",
            f"{wasted} to trace and compile again" if recompiles else "none",
            "warn" if recompiles else "good",
        ),
    ]


def recompiles_by_place(findings: Findings) -> list[list[Recompile]]:
    """Groups recompilations by line, the largest group first. One that follows from another joins that one's group."""
    groups: dict[object, list[Recompile]] = {}
    for recompile in findings.recompiles:
        first = recompile if recompile.follows is None else findings.recompiles[recompile.follows]
        inside = [(frame.file, frame.line) for frame in first.stack[-1:]]
        groups.setdefault((first.file, first.line, *inside), []).append(recompile)
    return sorted(groups.values(), key=len, reverse=True)


def short_path(findings: Findings, file: str) -> str:
    """A path relative to the installed packages, or else to the run's folder. It may come from another system."""
    if installed := re.match(r".*[/\\](?:site-packages|dist-packages|lib[/\\]python3\.\d+)[/\\]", file):
        return file[installed.end() :]
    folder = findings.run.folder
    if folder and file.startswith((f"{folder}/", f"{folder}\\")):
        return file[len(folder) + 1 :]
    return file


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
