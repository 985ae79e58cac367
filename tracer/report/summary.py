"""Sums a report up in a verdict. The terminal and the page show its figures, and work out none of their own."""

from __future__ import annotations

from dataclasses import dataclass

from tracer.events import Change
from tracer.reasons import CATALOGUE
from tracer.report import hints
from tracer.report.gain import Figure, Gain, Tone, gains
from tracer.report.records import Break, Finding, Findings, Interruption, Recompile, Segment
from tracer.report.wording import average, counted, duration, location, short_name

NOTHING_TRACED = (
    "Put `@tracer.trace` on the function or module that you want to examine, and see that it gets called. "
    "To leave the code as it is, name the function or the module class: `tracer explain --target MODULE:NAME SCRIPT`."
)
_MOST_FIRST = {"fallback": 2, "break": 3, "recompile": 2}
"""How many findings of each kind may be among those to fix first."""


@dataclass(frozen=True)
class Problem:
    """A break, a fallback, or the recompilations at one place."""

    kind: str
    members: list[int]
    """Its findings, by their positions in the report's list of that kind."""
    what: str
    seconds: float
    cost: str
    hints: list[str]


@dataclass(frozen=True)
class Stage:
    """Where a part of the recording's time went."""

    name: str
    label: str
    seconds: float


@dataclass(frozen=True)
class Verdict:
    gains: list[Gain]
    counts: list[tuple[str, str]]
    """The parts of the headline, each with the kind of problem that it counts, or ""."""
    advice: str
    tone: Tone
    figures: list[Figure]
    totals: dict[str, list[Stage]]
    problems: list[Problem]
    """Kind by kind, the one that loses most time first."""
    first: list[Problem]
    main_graphs: list[int]
    """The ids of the graphs whose operators are counted."""

    @property
    def headline(self) -> str:
        return ", ".join(text for text, _ in self.counts) + "."


def verdict(findings: Findings) -> Verdict:
    if not was_traced(findings):
        return Verdict([], [("Nothing was traced", "")], NOTHING_TRACED, "warn", [], {}, [], [], [])
    problems, graphs = _problems(findings), main_graphs(findings)
    open_problems = [each for each in problems if not _is_expected(lead_of(findings, each))]
    first = [each for kind, most in _MOST_FIRST.items() for each in _of_kind(open_problems, kind)[:most]]
    first.sort(key=lambda problem: (problem.kind != "fallback", -problem.seconds))
    return Verdict(
        gains=gains(findings),
        counts=_counts(findings),
        advice=_advice(findings, first),
        tone="bad" if findings.fallbacks else "warn" if problems else "good",
        figures=_figures(findings, graphs),
        totals=_totals(findings),
        problems=problems,
        first=first,
        main_graphs=[graph.id for graph in graphs],
    )


def was_traced(findings: Findings) -> bool:
    return bool(findings.functions or findings.graphs or findings.graphless or findings.fallbacks)


def lead_of(findings: Findings, problem: Problem) -> Finding:
    lists = {"break": findings.breaks, "fallback": findings.fallbacks, "recompile": findings.recompiles}
    lead: Finding = lists[problem.kind][problem.members[0]]  # type: ignore[index]
    return lead


def changes_of(recompile: Recompile) -> list[Change]:
    """A report of format version 1 has only the text of the first change."""
    return recompile.changes or [Change(recompile.cause)]


def main_graphs(findings: Findings) -> list[Segment]:
    """Of each graph and those that were compiled in its place, the one that ran most."""
    family: dict[int | None, int] = {}
    for recompile in findings.recompiles:
        if recompile.replaces is not None:
            family[recompile.segment] = family.get(recompile.replaces, recompile.replaces)
    most_run = {family.get(each.id, each.id): each for each in sorted(findings.graphs, key=lambda each: each.runs)}
    return sorted(most_run.values(), key=lambda graph: graph.id)


def _is_expected(finding: Finding) -> bool:
    return isinstance(finding, Break) and finding.reason in CATALOGUE and CATALOGUE[finding.reason].is_expected


def _of_kind(problems: list[Problem], kind: str) -> list[Problem]:
    return [problem for problem in problems if problem.kind == kind]


def _problems(findings: Findings) -> list[Problem]:
    def interruption(kind: str, index: int, finding: Interruption) -> Problem:
        seconds, times = finding.lost_seconds, counted(finding.count, "hit" if kind == "break" else "time")
        if seconds is not None:
            times += f" · {duration(seconds)} {'lost' if kind == 'break' else 'in plain Python'}"
        elif isinstance(finding, Break):
            times += f" · {duration(seconds := finding.native_seconds)} in native calls"
        return Problem(kind, [index], finding.what, seconds or 0.0, times, [finding.hint])

    return [
        *(interruption("fallback", *each) for each in enumerate(findings.fallbacks)),
        *(interruption("break", *each) for each in enumerate(findings.breaks)),
        *sorted(_recompilations(findings.recompiles), key=lambda problem: -problem.seconds),
    ]


def _recompilations(recompiles: list[Recompile]) -> list[Problem]:
    """Groups recompilations by line. One that follows from another joins that one's group."""
    groups: dict[object, list[int]] = {}
    for index, recompile in enumerate(recompiles):
        first = recompile if recompile.follows is None else recompiles[recompile.follows]
        inside = [(frame.file, frame.line) for frame in first.stack[-1:]]
        groups.setdefault((first.file, first.line, *inside), []).append(index)
    problems = []
    for members in groups.values():
        group = [recompiles[index] for index in members]
        leads = [each for each in group if each.follows is None]
        advice = [hint for each in leads for hint in (each.hint, *map(hints.for_change, each.changes[1:]))]
        seconds = sum(each.seconds for each in group)
        cost = f"{counted(len(group), 'time')} · {duration(seconds)} lost"
        what = f"compiled again for {changes_of(group[0])[0]}"
        problems.append(Problem("recompile", members, what, seconds, cost, list(dict.fromkeys(advice))))
    return problems


def _graphs_per_call(findings: Findings) -> str:
    functions = findings.functions
    return average(sum(each.graph_runs for each in functions), sum(each.traced_calls for each in functions))


def _counts(findings: Findings) -> list[tuple[str, str]]:
    graphs = _graphs_per_call(findings)
    counts = [
        (f"{graphs} graph{'' if graphs == '1' else 's'} a call", ""),
        (counted(len(findings.breaks), "graph break", zero="no"), "break" * bool(findings.breaks)),
        (counted(len(findings.recompiles), "recompilation", zero="no"), "recompile" * bool(findings.recompiles)),
    ]
    return counts + [(counted(len(findings.fallbacks), "fallback"), "fallback")] * bool(findings.fallbacks)


def _advice(findings: Findings, first: list[Problem]) -> str:
    if not first and findings.breaks:
        return "These breaks are expected, and nothing needs to change."
    if not first:
        return "Everything was captured." if findings.graphs else "The traced code ran no tensor operator."
    lead = lead_of(findings, first[0])
    where = location(findings, lead.file, lead.line)
    if lead.stack and lead.stack[-1].library and not all(frame.library for frame in lead.stack):
        where += f", inside `{lead.stack[-1].function}`"
    joints = {
        "fallback": f", where `{short_name(lead.function)}` fell back: ",
        "break": ": ",
        "recompile": ", which was ",
    }
    return f"Start at {where}{joints[first[0].kind]}{first[0].what.rstrip('.')}."


def _figures(findings: Findings, graphs: list[Segment]) -> list[Figure]:
    calls, eager = (sum(getattr(each, name) for each in findings.functions) for name in ("calls", "eager_calls"))
    again, hits = len(findings.graphs) - len(graphs), sum(stop.count for stop in findings.breaks)
    held = f"in {counted(len(graphs), 'graph')}" + f", not counting {counted(again, 'other version')}" * bool(again)
    return [
        Figure("Calls", f"{calls:,}", f"with {eager:,} in plain Python, to time eager mode" * bool(eager)),
        Figure("Operators", f"{sum(graph.operators for graph in graphs):,}", held),
        Figure("Breaks hit", f"{hits:,}", f"in {counted(calls - eager, 'traced call')}", "warn" if hits else "good"),
    ]


def _totals(findings: Findings) -> dict[str, list[Stage]]:
    """The whole time of all calls. No part of it is in two stages."""
    segments, functions = [*findings.graphs, *findings.graphless], findings.functions
    tracing = sum(each.trace_seconds for each in segments) + sum(each.abandoned_seconds for each in functions)
    running = [
        Stage("graphs", "in graphs", sum(each.run_seconds for each in findings.graphs)),
        Stage("guards", "in guards", sum(each.guard_seconds for each in segments)),
        Stage("effects", "in segments with no graph", sum(each.run_seconds for each in findings.graphless)),
        Stage("native", "at breaks", sum(stop.native_seconds for stop in findings.breaks)),
        Stage("fallbacks", "in fallbacks", sum(each.lost_seconds or 0.0 for each in findings.fallbacks)),
        Stage("eager", "timing eager mode", sum(each.eager_total_seconds for each in functions)),
    ]
    return {
        "Waiting, in all": [
            Stage("tracing", "tracing", tracing),
            Stage("compiling", "compiling", sum(each.compile_seconds for each in segments)),
        ],
        "Running, in all": [stage for stage in running if stage.seconds >= 1e-6],
    }
