"""Fits a stored segment to code that has moved, to other lines or to another folder.

A segment holds code objects, and spans of source for its reports. Each code object is paired with the one that this
process has in its place, and the spans follow from the two tables of positions. A trace that has read a line number or
a file name has a guard on it, which then fails.
"""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any

from tracer.disk_cache.names import code_digest
from tracer.events import Listing, SourceSpan
from tracer.ir.guards.program import SOURCE_STEPS, GuardProgram, Step
from tracer.support.checker import load_checker


class Relocation:
    """Pairs stored code with live code."""

    def __init__(self) -> None:
        self._live: dict[tuple[str, CodeType], CodeType] = {}
        self.has_moved = False

    def pair(self, stored: CodeType, live: CodeType) -> bool:
        """Pairs code that does the same, and all code nested in it. False if `stored` has another partner already."""
        if _identity(self._live.setdefault(_identity(stored), live)) != _identity(live):
            return False
        self.has_moved |= _identity(stored) != _identity(live)
        nested = (pair for pair in zip(stored.co_consts, live.co_consts, strict=True) if type(pair[0]) is CodeType)
        return all(self.pair(*pair) for pair in nested)

    def pair_by_guards(self, program: GuardProgram, digests: Sequence[str], values: list[Any]) -> bool:
        """Runs a stored program, in which code need only have the digest that `digests_in` gave. False if it fails."""
        expected = iter(digests)

        def matches(found: Any, stored: CodeType, digest: str) -> bool:
            is_alike = type(found) is CodeType and (
                _identity(found) == _identity(stored) or code_digest(found) == digest
            )
            return is_alike and self.pair(stored, found)

        constants, steps, registers, filled = list(program.constants), list[Step](), list[int](), 0

        def constant(value: Any) -> int:
            constants.append(value)
            return -len(constants)

        for step in program.steps:
            name, *operands = (each if type(each) is str or each < 0 else registers[each] for each in step)
            if _compares_code(step, program):
                steps.append(("computed", constant(matches), *operands, constant(next(expected))))
                steps.append(("same", filled, constant(True)))
                filled += 1
                continue
            steps.append((name, *operands))
            if name in SOURCE_STEPS:
                registers.append(filled)
                filled += 1
        return load_checker(GuardProgram(tuple(steps), tuple(constants), ()))(values) is not None

    def code(self, stored: CodeType) -> CodeType | None:
        return self._live.get(_identity(stored))

    def span(self, stored: SourceSpan) -> SourceSpan:
        if not self.has_moved:
            return stored
        return self._spans.get(stored) or self._spans.get(SourceSpan(*stored[:3]), stored)

    def listing(self, stored: Listing) -> Listing:
        """Rewrites the places that the guards' text and the script's comments name."""
        if not self.has_moved:
            return stored
        places = {str(old): str(new) for old, new in self._spans.items()}
        places |= {os.path.basename(old): os.path.basename(new) for old, new in places.items()}
        files = sorted({re.escape(place.rpartition(":")[0]) for place in places})
        rewrite = functools.partial(
            re.compile(rf"(?<= )({'|'.join(files)}):\d+").sub, lambda at: places.get(at[0], at[0])
        )
        return dataclasses.replace(stored, guards=tuple(map(rewrite, stored.guards)), script=rewrite(stored.script))

    @functools.cached_property
    def _spans(self) -> dict[SourceSpan, SourceSpan]:
        spans: dict[SourceSpan, SourceSpan] = {}
        for (file, stored), live in self._live.items():
            if (file, stored) != _identity(live):
                for old, new in zip(_spans_of(stored), _spans_of(live), strict=False):
                    if old.line is not None and new.line is not None:
                        spans.setdefault(old, new)
                        spans.setdefault(SourceSpan(*old[:3]), SourceSpan(*new[:3]))
        return spans


def digests_in(program: GuardProgram) -> list[str]:
    """The digests of the code that a program compares with. They depend on this process's folders, so are stored."""
    return [code_digest(program.constants[~step[2]]) for step in program.steps if _compares_code(step, program)]


def _compares_code(step: Step, program: GuardProgram) -> bool:
    return step[0] == "equal" and type(program.constants[~step[2]]) is CodeType


def _identity(code: CodeType) -> tuple[str, CodeType]:
    """Code objects compare by all but their file."""
    return code.co_filename, code


def _spans_of(code: CodeType) -> Iterator[SourceSpan]:
    yield SourceSpan(code.co_filename, code.co_qualname, code.co_firstlineno)
    yield from (SourceSpan.of(code, position) for position in code.co_positions())  # type: ignore[arg-type]
