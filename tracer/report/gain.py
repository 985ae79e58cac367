"""Answers "was it worth it?": a settled call beside eager's, the compile time, and when that has paid."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Literal

from tracer.report.records import Findings, Function, SettledCall
from tracer.report.wording import counted, duration, short_name

Tone = Literal["good", "warn", "bad", "plain"]

_NOISE = 1.05
"""Times that differ by less than this factor are called the same."""


@dataclass(frozen=True)
class Figure:
    label: str
    value: str
    detail: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Gain:
    """One function's gain. `headline` is empty if there is no time of eager's to compare with."""

    function: str
    headline: str
    tone: Tone
    figures: list[Figure]


def gains(findings: Findings) -> list[Gain]:
    """The gain of each function that has a settled call. The one in which the program spends most time comes first."""

    def weight(function: Function) -> tuple[bool, float]:
        assert function.settled is not None
        return function.settled.eager_seconds is not None, function.settled.seconds * function.calls

    functions = sorted((each for each in findings.functions if each.settled), key=weight, reverse=True)
    return [_gain(function, function.settled) for function in functions if function.settled]


def _gain(function: Function, call: SettledCall) -> Gain:
    name, traced, eager = short_name(function.name), call.seconds, call.eager_seconds
    method = "median of" if call.kinds == 1 else f"mean of {call.kinds} kinds of call, from"
    backward = ", with backward" * call.has_backward
    settled = Figure("Settled call", duration(traced), f"{method} {counted(call.samples, 'call')}{backward}")
    wait = Figure("Compile time", duration(function.wait_seconds), "with tracing and recompilations")
    if not eager or not traced:
        return Gain(name, "", "plain", [dataclasses.replace(settled, detail=f"of {name}: {settled.detail}"), wait])
    plain = Figure("In eager mode", duration(eager), f"{method} {counted(call.eager_samples, 'plain call')}")
    tone: Tone
    if not call.is_clear and max(eager / traced, traced / eager) > _NOISE:
        tone, verdict = "warn", "shows no clear gain"
        pays = Figure("Pays after", "unknown", "the calls vary by more than the difference", tone)
    elif eager > traced * _NOISE:
        tone, verdict = "good", f"is {eager / traced:,.{1 if eager > 1.15 * traced else 2}f} times as fast"
        calls = _roughly(function.wait_seconds / (eager - traced))
        pays = Figure("Pays after", counted(calls, "call"), f"each saves {duration(eager - traced)}", tone)
    else:
        tone, verdict = ("bad", "is slower") if traced > eager * _NOISE else ("warn", "is no faster")
        pays = Figure("Pays after", "never", "a call saves nothing", tone)
    headline = f"`{name}` {verdict}: {duration(traced)} a call, against {duration(eager)} in eager mode."
    return Gain(name, headline, tone, [settled, plain, wait, pays])


def _roughly(calls: float) -> int:
    """Rounds up to two digits, since it comes from a difference of two measurements."""
    unit = 10 ** max(0, len(str(math.ceil(calls))) - 2)
    return int(math.ceil(calls / unit) * unit)
