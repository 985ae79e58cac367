"""Models of `record_function` and `cudnn.flags`, which are scopes that mean nothing to a compiled graph.

Such a scope is really entered only if it outlasts the segment. Under a profiler, the user's ranges are graph breaks.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

import torch

from tracer import reasons
from tracer.libraries import is_torch_file
from tracer.reasons import GraphBreak
from tracer.semantics.protocol.frames import inline_callee
from tracer.semantics.registry import models, models_each
from tracer.semantics.space import ObjectSpace, Outcome
from tracer.semantics.tensors.settings import CUDNN_SCOPES
from tracer.support.scopes import CudnnScope
from tracer.torch_compat.controls import is_profiling
from tracer.variables import NONE, ObjectVariable, VariableTracker

_RANGE = torch.autograd.profiler.record_function


@models_each(_RANGE.__enter__, CudnnScope.__enter__)
def _enter(space: ObjectSpace, enter: Any, scope: ObjectVariable) -> VariableTracker:
    _break_if_profiled(space, scope)
    if space.side_effects.is_materialised(scope):
        space.side_effects.effect(enter, scope)
    else:
        space.undo.assign(scope, "on_escape", enter)
    if enter is CudnnScope.__enter__:
        space.undo.append(CUDNN_SCOPES.of(space), scope)
    return scope


@models_each(_RANGE.__exit__, CudnnScope.__exit__)
def _leave(space: ObjectSpace, leave: Any, scope: ObjectVariable, *exception: VariableTracker) -> VariableTracker:
    _break_if_profiled(space, scope)
    if space.side_effects.is_materialised(scope):
        space.side_effects.effect(leave, scope, NONE, NONE, NONE)
        if leave is CudnnScope.__exit__:
            space.undo.append(CUDNN_SCOPES.of(space), scope)
    else:
        space.undo.assign(scope, "on_escape", None)
    return NONE


def _break_if_profiled(space: ObjectSpace, scope: ObjectVariable) -> None:
    """Torch's own ranges, such as the one around each optimizer step, would cut a whole step apart."""
    files = (frame.routine.code.co_filename for frame in reversed(space.frames) if not frame.routine.is_own)
    if issubclass(scope.cls.value, _RANGE) and space.may_break and not is_torch_file(next(files, "")):
        if space.guards.guarded_call_once(is_profiling):
            raise GraphBreak(reasons.PROFILER_RANGE)


@models(inspect.unwrap(torch.backends.cudnn.flags))
def _cudnn_flags(space: ObjectSpace, /, *args: VariableTracker, **kwargs: VariableTracker) -> Outcome:
    """Puts off setting the flags if there is no GPU, since no operator depends on them then."""
    if space.guards.guarded_call(torch.cuda.is_available):
        return inline_callee(space, args, kwargs)
    return space.tail_call(_with_late_flags, *args, **kwargs)


def _with_late_flags(*args: Any, **kwargs: Any) -> Iterator[None]:
    with CudnnScope(*args, **kwargs):
        yield
