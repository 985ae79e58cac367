"""Models of `torch.return_types`, the named tuples that `max`, `sort` and the like give."""

from __future__ import annotations

import types

import torch

from tracer.semantics.protocol.iteration import all_items
from tracer.semantics.registry import adapt, add_getter, models
from tracer.semantics.space import NotModelled, ObjectSpace
from tracer.variables import ClassVariable, TupleVariable, VariableTracker


@models(*(cls.__new__ for cls in torch.return_types.all_return_types))
def _new_named_result(space: ObjectSpace, cls: ClassVariable, parts: VariableTracker) -> VariableTracker:
    """Models the constructor, by which the default `__torch_function__` remakes a result out of converted parts."""
    items = all_items(space, parts)
    if len(items) != cls.value.n_fields:  # type: ignore[attr-defined]
        raise NotModelled
    return TupleVariable(items, cls)


def _named_result(space: ObjectSpace, name: str, result: TupleVariable) -> VariableTracker:
    return all_items(space, result)[result.cls.value.__match_args__.index(name)]  # type: ignore[attr-defined]


for _cls in torch.return_types.all_return_types:
    for _name, _member in vars(_cls).items():
        if isinstance(_member, types.MemberDescriptorType):
            add_getter(_member, adapt(_named_result, _name))
