"""Models of `__reduce__` and related methods, which is all that `copy` and `deepcopy` need besides their own code."""

from __future__ import annotations

import copyreg
import types
from collections import OrderedDict, defaultdict, deque
from typing import Any

import torch

from tracer.recording.aliasing import has_storage_to_itself
from tracer.semantics.builtins.instances import allocator_of
from tracer.semantics.per_trace import PerTrace
from tracer.semantics.protocol.classes import inherits
from tracer.semantics.protocol.fields import namespace_of
from tracer.semantics.registry import Realised, models, replaces
from tracer.semantics.space import CallSpace, NotModelled, ObjectSpace, Outcome
from tracer.support.stdlib import slot_names
from tracer.variables import FALSE, NONE, TensorVariable, VariableTracker

_PLAIN_ALLOCATORS = {base.__new__ for base in (object, list, dict, tuple, int, float, str)}
_COPIED = PerTrace[dict[VariableTracker, tuple[TensorVariable, ...]]](dict)
"""For the memo of each `deepcopy`, the tensors that it has copied."""


@models(object.__reduce_ex__)
def _reduce_for_protocol(space: CallSpace, instance: Realised, protocol: int) -> Outcome:
    if not inherits(space, instance.cls, "__reduce__", object.__reduce__):
        return space.tail_call(_own_reduction, instance)
    is_foreign = instance.cls.fixed and instance.cls.value is not object
    if protocol < 2 or is_foreign or allocator_of(instance.cls) not in _PLAIN_ALLOCATORS:
        raise NotModelled
    return space.tail_call(_default_reduction, instance)


def _own_reduction(instance: Any) -> Any:
    return instance.__reduce__()


def _default_reduction(instance: Any) -> tuple[Any, ...]:
    cls, args, kwargs = type(instance), (), None
    if hasattr(cls, "__getnewargs_ex__"):
        args, kwargs = cls.__getnewargs_ex__(instance)
    elif hasattr(cls, "__getnewargs__"):
        args = cls.__getnewargs__(instance)
    call = (copyreg.__newobj_ex__, (cls, args, kwargs)) if kwargs else (copyreg.__newobj__, (cls, *args))  # type: ignore[attr-defined]
    state = instance.__getstate__()
    items = iter(instance) if isinstance(instance, list) else None
    pairs = iter(instance.items()) if isinstance(instance, dict) else None
    return *call, state, items, pairs


@models(object.__getstate__)
def _get_state(space: ObjectSpace, instance: Realised) -> Outcome:
    slots = () if instance.cls.fixed else space.guards.guarded_call(slot_names, instance.cls)
    return space.tail_call(_default_state, instance, namespace_of(space, instance) or NONE, space.literal(slots))


def _default_state(instance: Any, namespace: dict[str, Any] | None, slots: tuple[str, ...]) -> Any:
    filled = {name: getattr(instance, name) for name in slots if hasattr(instance, name)}
    return (namespace or None, filled) if filled else namespace or None


@replaces(vars(tuple)["__getnewargs__"])
def _arguments_of_tuple(items: tuple[Any, ...], /) -> tuple[Any, ...]:
    return (tuple.__getitem__(items, slice(None)),)


@replaces(OrderedDict.__reduce__)
def _reduce_ordered(mapping: Any, /) -> tuple[Any, ...]:
    return type(mapping), (), mapping.__getstate__(), None, iter(mapping.items())


@replaces(defaultdict.__reduce__)
def _reduce_with_factory(mapping: Any, /) -> tuple[Any, ...]:
    args = () if mapping.default_factory is None else (mapping.default_factory,)
    return type(mapping), args, None, None, iter(mapping.items())


@replaces(deque.__reduce__)
def _reduce_deque(items: Any, /) -> tuple[Any, ...]:
    args = () if items.maxlen is None else ((), items.maxlen)
    return type(items), args, items.__getstate__(), iter(items)


@replaces(set.__reduce__, frozenset.__reduce__)
def _reduce_set(members: Any, /) -> tuple[Any, ...]:
    return type(members), (list(members),), members.__getstate__()


@replaces(types.SimpleNamespace.__reduce__)
def _reduce_namespace(instance: Any, /) -> tuple[Any, ...]:
    return type(instance), (), instance.__dict__


@replaces(torch.Size.__reduce__)
def _reduce_size(size: torch.Size, /) -> tuple[Any, ...]:
    return torch.Size, (tuple(size),)


@models(torch.Tensor.__deepcopy__)
def _copy_tensor(space: ObjectSpace, tensor: TensorVariable, memo: Realised) -> Outcome:
    """Models a tensor's deep copy as `clone`, which is right only where no memory is shared.

    The real method copies whole storages, and the copies share them as the originals do.
    """
    others = _COPIED.of(space).get(memo, ())
    if (
        tensor.cls.value is not torch.Tensor
        or tensor.meta.requires_grad
        or not has_storage_to_itself(space.guards, tensor, others)
    ):
        raise NotModelled
    if space.apply(_has_more_than_data, tensor) is not FALSE:
        raise NotModelled
    space.undo.store(_COPIED.of(space), memo, (*others, tensor))
    return space.tail_call(torch.Tensor.clone, tensor)


def _has_more_than_data(tensor: torch.Tensor) -> bool:
    return True if tensor.grad is not None or vars(tensor) or not tensor.is_contiguous() else False
