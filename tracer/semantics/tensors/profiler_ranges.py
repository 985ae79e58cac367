"""Models of `record_function` and `cudnn.flags`, which are scopes that mean nothing to a compiled graph.

Such a scope is really entered only if it outlasts the segment.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

import torch

from tracer.semantics.protocol.frames import inline_callee
from tracer.semantics.registry import models, models_each
from tracer.semantics.space import ObjectSpace, Outcome, WriteSpace
from tracer.semantics.tensors.settings import CUDNN_SCOPES
from tracer.support.scopes import CudnnScope
from tracer.variables import NONE, ObjectVariable, VariableTracker

_RANGE = torch.autograd.profiler.record_function


@models_each(_RANGE.__enter__, CudnnScope.__enter__)
def _enter(space: WriteSpace, enter: Any, scope: ObjectVariable) -> VariableTracker:
    if space.side_effects.is_materialised(scope):
        space.side_effects.effect(enter, scope)
    else:
        space.undo.assign(scope, "on_escape", enter)
    if enter is CudnnScope.__enter__:
        space.undo.append(CUDNN_SCOPES.of(space), scope)
    return scope


@models_each(_RANGE.__exit__, CudnnScope.__exit__)
def _leave(space: WriteSpace, leave: Any, scope: ObjectVariable, *exception: VariableTracker) -> VariableTracker:
    if space.side_effects.is_materialised(scope):
        space.side_effects.effect(leave, scope, NONE, NONE, NONE)
        if leave is CudnnScope.__exit__:
            space.undo.append(CUDNN_SCOPES.of(space), scope)
    else:
        space.undo.assign(scope, "on_escape", None)
    return NONE


@models(inspect.unwrap(torch.backends.cudnn.flags))
def _cudnn_flags(space: ObjectSpace, /, *args: VariableTracker, **kwargs: VariableTracker) -> Outcome:
    """Puts off setting the flags if there is no GPU, since no operator depends on them then."""
    if space.guards.guarded_call(torch.cuda.is_available):
        return inline_callee(space, args, kwargs)
    return space.tail_call(_with_late_flags, *args, **kwargs)


def _with_late_flags(*args: Any, **kwargs: Any) -> Iterator[None]:
    with CudnnScope(*args, **kwargs):
        yield
