"""The one registry of models: what to do in place of a function that can't be traced, or shouldn't be.

A model takes the space and then the call's arguments, which its annotations prepare:

- `VariableTracker`: as it is, perhaps lazy, so that merely storing it costs no guard.
- A subclass, or a union of them: looked at, and checked. `Realised` takes any kind.
- `str`, `int`, `bool`, `Constant`: the real value of a constant.

Arguments that don't fit make the call a graph break, and so the real function raises its own error. Parameters are
positional only, unless they stand after a `/` or a `*`.
"""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypeVar

from tracer.semantics.protocol.scalars import constant_of
from tracer.semantics.space import (
    GraphSpace,
    Model,
    NotModelled,
    Outcome,
)
from tracer.variables import ConstantVariable, VariableTracker

Realised = Annotated[VariableTracker, "looked at"]
Constant = Annotated[Any, "constant"]

Preparer = Callable[[GraphSpace, VariableTracker], Any]
F = TypeVar("F", bound=Callable[..., Any])

_MODELS: dict[Any, Model] = {}
_BY_CODE: dict[int, tuple[types.CodeType, Model]] = {}
GETTERS: dict[Any, Model] = {}
SETTERS: dict[Any, Model] = {}


def methods_of(classes: Sequence[type], *names: str) -> list[Any]:
    """Those that each class defines itself, to be modelled together."""
    return [vars(cls)[name] for cls in classes for name in names if name in vars(cls)]


def models(*targets: Any) -> Callable[[F], F]:
    """Registers the model of these functions, methods of builtins, or builtin classes."""

    def register(function: F) -> F:
        for target in targets:
            add_model(target, adapt(function))
        return function

    return register


def models_each(*targets: Any) -> Callable[[F], F]:
    """As `models`, for a model that takes the real function as its second parameter."""

    def register(function: F) -> F:
        for target in targets:
            add_model(target, adapt(function, target))
        return function

    return register


def reads(*descriptors: Any) -> Callable[[F], F]:
    """Registers what an attribute that C code provides gives. The model takes the owner."""

    def register(function: F) -> F:
        GETTERS.update(dict.fromkeys(descriptors, adapt(function)))
        return function

    return register


def writes(*descriptors: Any) -> Callable[[F], F]:
    """Registers what assigning to such an attribute does. The model takes the owner and the value."""

    def register(function: F) -> F:
        SETTERS.update(dict.fromkeys(descriptors, adapt(function)))
        return function

    return register


def add_model(target: Any, model: Model) -> None:
    """A Python function is known by its code, so that a patched one is traced instead."""
    code = getattr(target, "__code__", target)
    if listed_model(code) is not None:
        raise ValueError(f"{target!r} has a model already")
    if isinstance(code, types.CodeType):
        _BY_CODE[id(code)] = code, model
    else:
        _MODELS[target] = model


def listed_model(target: Any) -> Model | None:
    """The model that was registered for this very native callable or code object."""
    if isinstance(target, types.CodeType):
        return _BY_CODE[id(target)][1] if id(target) in _BY_CODE else None
    return _MODELS.get(target)


def adapt(function: Callable[..., Any], *leading: Any) -> Model:
    """Gives a function that is written as the module's text describes the form in which models are called."""
    positional, rest, keywords, extra, required, required_keywords = _shape(function, len(leading))

    def general(space: GraphSpace, args: Sequence[VariableTracker], kwargs: Mapping[str, VariableTracker]) -> Outcome:
        count = len(args)
        if count > len(positional) and rest is None:
            raise NotModelled
        prepared = [prepare(space, arg) for (_, prepare), arg in zip(positional, args, strict=False)]
        if count > len(positional):
            prepared += [rest(space, arg) for arg in args[len(positional) :]]
        if not kwargs and count >= required and not required_keywords:
            return function(space, *leading, *prepared)
        taken = {name for name, _ in positional[:count]}
        needed = {name for name, _ in positional[count:required]} | required_keywords
        if needed - kwargs.keys() or any(name in taken if name in keywords else extra is None for name in kwargs):
            raise NotModelled
        named = {name: keywords.get(name, extra)(space, value) for name, value in kwargs.items()}
        return function(space, *leading, *prepared, **named)

    first, second = ([prepare for _, prepare in positional] + [rest, rest])[:2]
    takes_one, takes_two = first is not None and required <= 1, second is not None and required <= 2

    def model(space: GraphSpace, args: Sequence[VariableTracker], kwargs: Mapping[str, VariableTracker]) -> Outcome:
        """Most calls of a trace have one or two arguments, and skip the general way."""
        if not kwargs:
            if len(args) == 2 and takes_two:
                return function(space, *leading, first(space, args[0]), second(space, args[1]))
            if len(args) == 1 and takes_one:
                return function(space, *leading, first(space, args[0]))
        return general(space, args, kwargs)

    return general if required_keywords else model


_SHAPES: dict[Any, Any] = {}


def _shape(function: Callable[..., Any], leading: int) -> Any:
    if function not in _SHAPES:
        parameters = list(inspect.signature(function, eval_str=True).parameters.values())
        has_slash = parameters[0].kind is inspect.Parameter.POSITIONAL_ONLY
        positional, keywords, rest, extra, required, required_keywords = [], {}, None, None, 0, set()
        for each in parameters[1 + leading :]:
            prepare = _preparer(each.annotation)
            if each.kind is each.VAR_POSITIONAL:
                rest = prepare
            elif each.kind is each.VAR_KEYWORD:
                extra = prepare
            elif each.kind is each.KEYWORD_ONLY:
                keywords[each.name] = prepare
                required_keywords |= {each.name} if each.default is each.empty else set()
            else:
                positional.append((each.name, prepare))
                required += each.default is each.empty
                keywords |= {each.name: prepare} if has_slash and each.kind is each.POSITIONAL_OR_KEYWORD else {}
        _SHAPES[function] = positional, rest, keywords, extra, required, required_keywords
    return _SHAPES[function]


def _preparer(annotation: Any) -> Preparer:
    """None in a union stands for an argument that is left out."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    kinds = tuple(
        kind for kind in (typing.get_args(annotation) if is_union else [annotation]) if kind is not type(None)
    )
    if kinds == (VariableTracker,):
        return lambda space, variable: variable
    if kinds == (Realised,):
        return lambda space, variable: space.realise(variable)
    if kinds == (Constant,):
        return constant_of
    takes_variables = issubclass(kinds[0], VariableTracker)

    def checked(space: GraphSpace, variable: VariableTracker) -> Any:
        if takes_variables:
            prepared = space.realise(variable)
        else:
            prepared = variable.value if type(variable) is ConstantVariable else constant_of(space, variable)
        if not isinstance(prepared, kinds):
            raise NotModelled
        return prepared

    return checked


def replaces(*targets: Any) -> Callable[[F], F]:
    """A call that doesn't fit the polyfill's signature runs natively, and so fails with CPython's own message."""

    def register(polyfill: F) -> F:
        signature = inspect.signature(polyfill)

        def model(space: GraphSpace, args: Sequence[VariableTracker], kwargs: Mapping[str, VariableTracker]) -> Outcome:
            try:
                signature.bind(*args, **kwargs)
            except TypeError:
                raise NotModelled from None
            return space.start_call(space.literal(polyfill), args, kwargs)

        for target in targets:
            add_model(target, model)
        return polyfill

    return register
