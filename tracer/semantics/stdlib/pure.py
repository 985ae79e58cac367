"""Models of the standard library's pure functions, as in `re`, `json` and `struct`. The real functions are called."""

from __future__ import annotations

import fnmatch
import json
import os.path
import re
import struct
import sys
import textwrap
import unicodedata
import zlib
from collections.abc import Callable
from typing import Any

from tracer.semantics.protocol.classes import lookup
from tracer.semantics.protocol.scalars import constant_of, fold
from tracer.semantics.protocol.values import apply_pure
from tracer.semantics.registry import Realised, models, models_each
from tracer.semantics.space import CallSpace, Outcome, ReadSpace
from tracer.variables import ConstantVariable, VariableTracker


@models_each(
    *(re._compile, re.escape, fnmatch.fnmatchcase, fnmatch.fnmatch, fnmatch.translate),  # type: ignore[attr-defined]
    *(json.dumps, json.loads, struct.pack, struct.unpack, struct.calcsize, zlib.crc32, zlib.adler32),
    *(textwrap.dedent, textwrap.fill, textwrap.wrap, textwrap.shorten, unicodedata.normalize, unicodedata.category),
    *(os.path.normpath, sys.intern),
)
def _call_real(
    space: ReadSpace, function: Any, /, *args: VariableTracker, **kwargs: VariableTracker
) -> VariableTracker:
    return apply_pure(space, function, args, kwargs)


@models(re.Pattern.finditer)
def _find_each(space: CallSpace, pattern: ConstantVariable, text: VariableTracker, *bounds: int) -> Outcome:
    matches = fold(space, lambda *args: tuple(pattern.value.finditer(*args)), (constant_of(space, text), *bounds), {})
    return space.tail_call(iter, matches)


@models_each(re.Pattern.sub, re.Pattern.subn)
def _substitute(
    space: CallSpace, method: Any, pattern: Realised, /, repl: Realised, string: VariableTracker, count: int = 0
) -> Outcome:
    if lookup(space, repl.cls, "__call__") is None:
        return apply_pure(space, method, (pattern, repl, string, ConstantVariable(count)), {})
    counted = space.literal(method is re.Pattern.subn)
    return space.tail_call(_substitute_by_calls, pattern, repl, string, ConstantVariable(count), counted)


def _substitute_by_calls(pattern: Any, replace: Callable[[Any], Any], text: Any, most: int, counted: bool) -> Any:
    nothing = result = text[:0]
    position = done = 0
    for match in pattern.finditer(text):
        if most and done >= most:
            break
        replacement = replace(match)
        result = nothing.join([result, text[position : match.start()], nothing if replacement is None else replacement])
        position, done = match.end(), done + 1
    return (result + text[position:], done) if counted else result + text[position:]
