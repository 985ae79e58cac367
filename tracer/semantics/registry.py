"""The registry of models. A model runs while tracing, in place of a function that can't be traced or shouldn't be.

    @models(callable)
    def is_callable(space: ReadSpace, value: Realised) -> VariableTracker:
        return boolean(lookup(space, value.cls, "__call__") is not None)

A model takes the space (see `space.py`) and then the call's arguments. It returns a variable, or the frame that
`space.tail_call` may give. To raise an error in the traced program, it does `raise space.error(KeyError, key)`.
`catalogue.py` imports the modules of models, and these decorators register them. A callable may have only one model.

- `@models(*targets)`: the model of these functions, methods or builtin classes. A method's `self` is an argument too.
- `@models_each(*targets)`: the same, but the model gets the real target that was called, straight after the space.
- `@reads(*descriptors)`: the model of getting an attribute that C code provides. It takes the owner.
- `@writes(*descriptors)`: the model of assigning to such an attribute. It takes the owner and the value.
- `@replaces(*targets)`: a polyfill, which is plain Python that is traced in the target's place. It takes no space.
- `@steps(*classes)`, in `protocol/iteration.py`: the model of a builtin iterator's `__next__`.

A parameter's annotation says how its argument is prepared. On `*args` or `**kwargs` it applies to each of them.

- `VariableTracker`: the variable as it is. It may be lazy, so merely storing it costs no guard.
- `Realised`: the realised variable, of any kind. That kind is guarded.
- A subclass of `VariableTracker`, or a union of them: the realised variable, which must be an instance of one.
- `Constant`: the real value of a constant, or of a tuple or slice of constants. A changing number is specialised.
- `str`, `int`, `bool`: as `Constant`, and the value must be an instance of that type.
- `X | None`: as `X`. None is only the default for an argument that is left out, and defaults aren't prepared.

Parameters are positional only, unless they stand after a `/` or a `*`. Those must have the real function's keywords as
their names.

A model raises `NotModelled` for a case that it doesn't cover, and arguments that don't fit its signature or its
annotations have the same effect. The call becomes a graph break: the undo log takes back what the model has changed,
and the real function runs natively. So a model can leave bad arguments to the real function, which raises its own
error.
"""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypeVar

from tracer.events import is_own_file
from tracer.libraries import is_modelled_library
from tracer.semantics.protocol.scalars import constant_of
from tracer.semantics.space import (
    GraphSpace,
    Model,
    NotModelled,
    Outcome,
)
from tracer.variables import ConstantVariable, VariableTracker

Realised = Annotated[VariableTracker, "realised"]
Constant = Annotated[Any, "constant"]

Preparer = Callable[[GraphSpace, VariableTracker], Any]
F = TypeVar("F", bound=Callable[..., Any])

_MODELS: dict[Any, Model] = {}
_BY_CODE: dict[int, tuple[types.CodeType, Model]] = {}
GETTERS: dict[Any, Model] = {}
SETTERS: dict[Any, Model] = {}
REFUSED: list[Any] = []
"""Targets that get no model, because the program has patched them or because they would have two."""


def methods_of(classes: Sequence[type], *names: str) -> list[Any]:
    """The methods with these names that each class defines itself, as targets for one model."""
    return [vars(cls)[name] for cls in classes for name in names if name in vars(cls)]


def models(*targets: Any) -> Callable[[F], F]:
    """Registers the model of these functions, methods of builtins, or builtin classes."""

    def register(function: F) -> F:
        for target in targets:
            add_model(target, adapt(function))
        return function

    return register


def models_each(*targets: Any) -> Callable[[F], F]:
    """As `models`, for a model that takes the real target as its second parameter."""

    def register(function: F) -> F:
        for target in targets:
            add_model(target, adapt(function, target))
        return function

    return register


def reads(*descriptors: Any) -> Callable[[F], F]:
    """Registers the model of getting an attribute that C code provides. The model takes the owner."""

    def register(function: F) -> F:
        for descriptor in descriptors:
            add_getter(descriptor, adapt(function))
        return function

    return register


def writes(*descriptors: Any) -> Callable[[F], F]:
    """Registers the model of assigning to an attribute that C code provides. The model takes the owner and value."""

    def register(function: F) -> F:
        for descriptor in descriptors:
            _register(SETTERS, descriptor, adapt(function), descriptor)
        return function

    return register


def add_model(target: Any, model: Model) -> None:
    """Registers a `Model`. A Python function is keyed by its code, so that one that has been patched is traced."""
    code = getattr(target, "__code__", target)
    if not isinstance(code, types.CodeType):
        _register(_MODELS, target, model, target)
    elif is_own_file(code.co_filename) or is_modelled_library(code.co_filename):
        _register(_BY_CODE, id(code), (code, model), code)
    else:
        REFUSED.append(code)  # The program has put a function of its own there, before the models were imported.


def add_getter(descriptor: Any, model: Model) -> None:
    _register(GETTERS, descriptor, model, descriptor)


def _register(table: dict[Any, Any], key: Any, entry: Any, target: Any) -> None:
    """After `builtins.print = logger.info`, one function has two models. Neither may win by coming first or last."""
    if key in table or any(target is each for each in REFUSED):
        table.pop(key, None)
        REFUSED.append(target)
    else:
        table[key] = entry


def listed_model(target: Any) -> Model | None:
    """The model that was registered for exactly this native callable or code object, or None."""
    if isinstance(target, types.CodeType):
        return _BY_CODE[id(target)][1] if id(target) in _BY_CODE else None
    return _MODELS.get(target)


def adapt(function: Callable[..., Any], *leading: Any) -> Model:
    """Turns an annotated function into a `Model`, which checks and prepares arguments as the module's docstring says.

    The `leading` values are passed as they are, between the space and the call's arguments.
    """
    positional, rest, keywords, extra, required, required_keywords = _parse_signature(function, len(leading))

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
        """A fast path for one or two positional arguments, which is what most calls in a trace have."""
        if not kwargs:
            if len(args) == 2 and takes_two:
                return function(space, *leading, first(space, args[0]), second(space, args[1]))
            if len(args) == 1 and takes_one:
                return function(space, *leading, first(space, args[0]))
        return general(space, args, kwargs)

    return general if required_keywords else model


_SIGNATURES: dict[Any, Any] = {}


def _parse_signature(function: Callable[..., Any], leading: int) -> Any:
    if function not in _SIGNATURES:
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
        _SIGNATURES[function] = positional, rest, keywords, extra, required, required_keywords
    return _SIGNATURES[function]


def _preparer(annotation: Any) -> Preparer:
    """The function that prepares an argument with this annotation. None in a union is ignored."""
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
    """Registers a polyfill: a plain Python function that is traced in place of these targets.

    A call that doesn't fit the polyfill's signature runs natively, and so fails with CPython's own message.
    """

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
