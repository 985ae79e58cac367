"""Models of queries about the process and what is installed. Guards repeat a query if its answer is used."""

from __future__ import annotations

import abc
import importlib.metadata
import importlib.util
import os
import sys
import threading
from typing import Any

from tracer.semantics.protocol.classes import lookup
from tracer.semantics.protocol.operators import special
from tracer.semantics.protocol.values import call_in_guards
from tracer.semantics.registry import Realised, models, models_each
from tracer.semantics.space import NotModelled, ObjectSpace, Outcome, ReadSpace
from tracer.variables import ConstantVariable, VariableTracker


@models_each(
    *(sys.getrecursionlimit, sys.getdefaultencoding, sys.getfilesystemencoding, sys.is_finalizing),
    *(os.getpid, os.cpu_count, threading.get_ident, threading.get_native_id, abc.get_cache_token),
)
def _ask(space: ReadSpace, function: Any) -> VariableTracker:
    return call_in_guards(space, function)


@models(importlib.util.find_spec)
def _find_module(space: ReadSpace, /, name: str) -> VariableTracker:
    if "." in name:
        raise NotModelled  # Finding a submodule imports its package.
    return call_in_guards(space, importlib.util.find_spec, ConstantVariable(name))


@models(importlib.metadata.version)
def _version(space: ReadSpace, distribution: str) -> VariableTracker:
    return call_in_guards(space, importlib.metadata.version, ConstantVariable(distribution))


@models(os.fspath)
def _as_path(space: ObjectSpace, path: Realised) -> Outcome:
    if issubclass(path.cls.value, (str, bytes)):
        return path
    if lookup(space, path.cls, "__fspath__") is None:
        raise NotModelled
    result = space.realise(space.run_to_end(special(space, os.fspath, "__fspath__", path)))
    if not issubclass(result.cls.value, (str, bytes)):
        raise NotModelled
    return result
