"""Traces each test of CPython's own suite for the language and its containers, and counts those with no break.

The tests come with the interpreter, in the package `test`. One counts only if it passes as plain Python.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import gc
import importlib
import io
import multiprocessing
import re
import signal
import sys
import unittest
import warnings
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import tracer

_MODULES = """baseexception bool class cmath collections complex contextlib defaultdict deque dict dictcomps dictviews
enumerate exception_variations exceptions float functools generators genexps heapq index int isinstance iter itertools
keywordonlyarg list listcomps math operator ordered_dict positional_only_arg property raise range richcmp scope set
setcomps slice sort super tuple userdict userlist with yield_from""".split()
_SECONDS = 3


class _OutOfTime(KeyboardInterrupt):
    """Passes through the tests' own handlers."""


def _stop(*frame: Any) -> NoReturn:
    raise _OutOfTime


def _tests(suite: Any) -> Iterator[unittest.TestCase]:
    for each in suite:
        yield from _tests(each) if isinstance(each, unittest.TestSuite) else [each]


def _passes(test: unittest.TestCase, seconds: float) -> bool:
    result = unittest.TestResult()
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            unittest.TestSuite([test]).run(result)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return result.wasSuccessful() and not result.skipped


def outcome_of(test: unittest.TestCase) -> str | None:
    """What first kept the test from being traced whole, or "". None if plain Python fails it or is slow at it."""
    name = test._testMethodName
    try:
        if type(test).__module__ == "doctest" or not _passes(type(test)(name), _SECONDS / 100):
            return None
    except _OutOfTime:
        return None
    setattr(test, name, tracer.trace(getattr(test, name), backend="eager"))
    try:
        with tracer.record() as report:
            if not _passes(test, _SECONDS):
                return f"FAILS under the tracer: {test.id()}"
    except _OutOfTime:
        return "it takes too long to trace"
    stops = [*report.breaks, *report.fallbacks]
    return re.sub(r"(is not modelled) for .*", r"\1", stops[0].what) if stops else ""


def _outcome_in_own_process(test: unittest.TestCase) -> str | None:
    """A test that fails may leave the recursion limit lowered, or a builtin replaced."""

    def report(pipe: Connection) -> None:
        with contextlib.suppress(Exception):
            pipe.send(outcome_of(test))

    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=report, args=(sender,))
    child.start()
    child.join(20 * _SECONDS)
    child.kill()
    return receiver.recv() if receiver.poll() else f"FAILS under the tracer: {test.id()}"


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.sweeps.cpython", description=__doc__)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only each Nth test")
    parser.add_argument("--top", type=int, default=30, metavar="N", help="how many reasons to list")
    parser.add_argument("-k", default="", metavar="TEXT", help="take only the tests with this in their names")
    parser.add_argument("--list", action="store_true", help="also print each test that isn't traced whole")
    options = parser.parse_args()
    warnings.simplefilter("ignore", tracer.TracerWarning)
    signal.signal(signal.SIGVTALRM, _stop)
    tracer.trace(lambda: None, backend="eager")()  # The first trace imports much.
    modules = (importlib.import_module(f"test.test_{name}") for name in _MODULES)
    tests = [test for module in modules for test in _tests(unittest.defaultTestLoader.loadTestsFromModule(module))]
    gc.freeze()  # Otherwise each child would copy the whole heap when it collects garbage.
    chosen = [test for test in tests[:: max(options.every, 1)] if options.k in test.id()]
    outcomes = {test.id(): _outcome_in_own_process(test) for test in chosen}
    if options.list:
        print(*(f"{name}: {what}" for name, what in outcomes.items() if what), sep="\n")
    counts = collections.Counter(outcomes.values())
    counts.pop(None, 0)
    total, whole = counts.total(), counts.pop("", 0)
    failures = [what for what in counts if what and what.startswith("FAILS")]
    for what, count in (dict(counts.most_common(options.top)) | dict.fromkeys(failures, 1)).items():
        print(f"{count:5} {what}")
    print(f"{whole} of {total} tests trace with no break ({whole / total:.0%}), and {len(failures)} fail")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
