"""Models of operators that would be unrolled along a dimension: `unbind`, and the recurrent layers."""

from __future__ import annotations

from typing import Any

import torch

from tracer import reasons
from tracer.ir.modes import GRAD
from tracer.reasons import GraphBreak
from tracer.semantics.protocol.long_loops import before_fixing_count
from tracer.semantics.protocol.sequences import LONG, items_of
from tracer.semantics.registry import Realised, models_each
from tracer.semantics.space import GraphSpace
from tracer.semantics.tensors.operators import TensorBase, record_operator
from tracer.variables import ConstantVariable, SequenceVariable, TensorVariable, VariableTracker

_FIRST_DIM = ConstantVariable(0)


@models_each(torch.unbind, TensorBase.unbind)
def _unbind(
    space: GraphSpace, function: Any, /, input: Realised, *dims: Realised, **named: Realised
) -> VariableTracker:
    """A loop over a tensor starts here."""
    dim, shape = (
        next(iter((*dims, *named.values())), _FIRST_DIM),
        input.meta.shape if isinstance(input, TensorVariable) else (),
    )
    if type(dim) is ConstantVariable and type(dim.value) is int and -len(shape) <= dim.value < len(shape):
        size = space.sizes.simplify(shape[dim.value])
        if type(size) is not int and space.sizes.is_known_ahead(size):
            before_fixing_count(space, [space.sizes.scalar_of(size)], space.sizes.hint(size))
    return record_operator(space, function, [input, *dims], named)


@models_each(torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
def _recurrent_layers(space: GraphSpace, function: Any, /, *args: Realised, **kwargs: Realised) -> VariableTracker:
    """On the CPU, AOTAutograd writes out each time step. Eager's kernel is about as quick, and needs no compiling."""
    match args:
        case [TensorVariable() as data, state, SequenceVariable() as weights, *_, ConstantVariable() as batch_first]:
            if space.may_break and data.meta.device.type == "cpu" and len(data.meta.shape) == 3:
                steps = space.sizes.simplify(data.meta.shape[bool(batch_first.value)])
                is_long = type(steps) is not int or steps >= LONG
                if is_long and not (function is torch.lstm and _stays_whole(space, data, state, weights)):
                    raise GraphBreak(reasons.EAGER_KERNEL, operator=function.__name__, cause="it would be unrolled")
    return record_operator(space, function, args, kwargs)


def _stays_whole(space: GraphSpace, data: TensorVariable, state: VariableTracker, weights: SequenceVariable) -> bool:
    """Whether an LSTM compiles to a call of oneDNN, as it does if it needs no gradient and has no projection."""
    states = [space.realise(each) for each in items_of(space, state)] if isinstance(state, SequenceVariable) else []
    operands = [data, *states, *map(space.realise, items_of(space, weights))]
    metas = [each.meta for each in operands if isinstance(each, TensorVariable)]
    trains = any(meta.requires_grad for meta in metas) and space.modes.read(GRAD)
    projects = len({meta.shape[-1:] for meta in metas[1 : 1 + len(states)]}) > 1
    return not (trains or projects) and data.meta.dtype in (torch.float32, torch.bfloat16)
