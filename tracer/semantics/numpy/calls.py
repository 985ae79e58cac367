"""Tells which of NumPy's callables have models, and sends each call to the prologue or the graph, or breaks."""

from __future__ import annotations

import functools
import re
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tracer import reasons
from tracer.reasons import GraphBreak
from tracer.semantics.numpy import arithmetic, layout  # noqa: F401 (importing them fills the tables)
from tracer.semantics.numpy.equivalents import FUNCTIONS, METHODS, Equivalent
from tracer.semantics.numpy.in_graph import GraphCall
from tracer.semantics.numpy.in_prologue import PrologueCall
from tracer.semantics.numpy.memory import NotEquivalent
from tracer.semantics.protocol.values import call_in_guards
from tracer.semantics.registry import Realised, add_model, models
from tracer.semantics.space import (
    NO_KEYWORDS,
    GraphSpace,
    Model,
    NotModelled,
    ReadSpace,
)
from tracer.support.arrays import SCALAR_TYPES
from tracer.support.tensors import PLAIN_TENSORS
from tracer.variables import (
    NONE,
    NOT_IMPLEMENTED,
    ConstantVariable,
    ListVariable,
    NumpyNdarrayVariable,
    TensorVariable,
    VariableTracker,
)

Arguments = Sequence[VariableTracker]
Keywords = Mapping[str, VariableTracker]

_BINARY = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide"}
_BINARY |= {"mod": "remainder", "pow": "power", "matmul": "matmul", "lshift": "left_shift", "rshift": "right_shift"}
_BINARY |= {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
_COMPARISONS = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater"}
_COMPARISONS |= {"ge": "greater_equal"}
_UNARY = {"neg": "negative", "abs": "absolute", "invert": "invert"}
_OPERATORS = {f"__{name}__": ufunc for name, ufunc in (_BINARY | _COMPARISONS | _UNARY).items()}
_REFLECTED = {f"__r{name}__": ufunc for name, ufunc in _BINARY.items()}
_IN_PLACE = {f"__i{name}__": ufunc for name, ufunc in _BINARY.items()}
_OTHER_SPECIAL = ("__floor__", "__ceil__", "__trunc__", "__complex__", "__contains__", "__divmod__")

# Calls that change an operand or the world, or depend on settings. Only those with an equivalent can be modelled.
_HAS_EFFECTS = re.compile(
    r"save\w*|array2string|array_repr|array_str|copyto|put\w*|place|fill\w*|\.(sort|partition|resize|set\w+|byteswap)"
    r"|\.(tofile|dump|put|fill|__setitem__)"
)
# Calls that only pick from an array. The prologue makes them at less cost, and the program may branch on the result.
_LOOKUPS = frozenset({".__getitem__", ".item", ".tolist", ".__bool__", ".__int__", ".__float__", ".__index__"})
# The pure functions that are neither ufuncs nor take part in `__array_function__`.
_CONSTRUCTORS = """
    array asarray asanyarray ascontiguousarray asfortranarray zeros ones empty full arange eye identity tri indices
    triu_indices tril_indices hanning hamming blackman bartlett kaiser isscalar issubdtype promote_types
    broadcast_shapes dtype
"""
_ABOUT_TYPES = ("isscalar", "iscomplexobj", "isrealobj", "ndim", "result_type")
_FROM_TENSORS = ("array", "asarray", "asanyarray", "ascontiguousarray")


def call(
    space: GraphSpace, function: Callable[..., Any], name: str, args: Arguments, kwargs: Keywords
) -> VariableTracker:
    """Traces one call of NumPy. `name` is a function's name in the module `numpy`, or a dot and a method's name."""
    try:
        return _call(space, function, name, args, kwargs)
    except NotEquivalent as cause:
        title = f"ndarray{name}" if name.startswith(".") else f"np.{name}"
        raise GraphBreak(reasons.NUMPY, function=title, cause=cause) from None


def _call(
    space: GraphSpace, function: Callable[..., Any], name: str, args: Arguments, kwargs: Keywords
) -> VariableTracker:
    if name[1:] in _IN_PLACE or "out" in kwargs:
        return _into_target(space, function, name, args, kwargs)
    in_graph = functools.partial(_in_graph, space, function, name, args, kwargs)
    if _HAS_EFFECTS.fullmatch(name):
        return in_graph()
    try:
        prologue_call = PrologueCall(space, args, kwargs)
    except NotEquivalent:
        return in_graph()
    if prologue_call.has_data and name not in _LOOKUPS:
        try:
            return in_graph()
        except NotEquivalent:
            pass
    result = prologue_call.apply(function)
    if _is_new_view(result, prologue_call) and not any(isinstance(space.realise(arg), ListVariable) for arg in args):
        result.take_view = in_graph  # type: ignore[attr-defined]
    return result


def _is_new_view(result: VariableTracker, prologue_call: PrologueCall) -> bool:
    if not isinstance(result, NumpyNdarrayVariable) or result in prologue_call.arrays or len(prologue_call.arrays) != 1:
        return False
    return bool(np.may_share_memory(result.value, prologue_call.arrays[0].value))


def _equivalent_of(name: str) -> Equivalent | None:
    if not name.startswith("."):
        return FUNCTIONS.get("array" if getattr(np, name, None) in SCALAR_TYPES else name)
    ufunc = _OPERATORS.get(name[1:]) or _REFLECTED.get(name[1:])
    return FUNCTIONS[ufunc] if ufunc else METHODS.get(name[1:])


def _in_graph(
    space: GraphSpace, function: Callable[..., Any], name: str, args: Arguments, kwargs: Keywords
) -> VariableTracker:
    if name in _ABOUT_TYPES:
        return space.literal(GraphCall(space, args, kwargs).ask_numpy(function))
    if (equivalent := _equivalent_of(name)) is None:
        raise NotEquivalent("torch has no exact equivalent")
    if isinstance(function, np.ufunc) and len(args) > function.nin:
        raise NotEquivalent("its `out` is passed by position")
    if name[1:] in _REFLECTED:
        return GraphCall(space, args[::-1], kwargs).record(lambda left, right: function(right, left), equivalent)
    return GraphCall(space, args, kwargs).record(function, equivalent)


def _into_target(
    space: GraphSpace, function: Callable[..., Any], name: str, args: Arguments, kwargs: Keywords
) -> VariableTracker:
    """Traces `a += b`, or a ufunc with `out`: the result is computed as usual, and then stored."""
    target = space.realise(kwargs["out"] if "out" in kwargs else args[0])
    others = {key: value for key, value in kwargs.items() if key != "out"}
    if target is NONE:
        return _call(space, function, name, args, others)
    if name[1:] in _IN_PLACE:
        plain = getattr(np, _IN_PLACE[name[1:]])
    elif isinstance(function, np.ufunc) or name in ("clip", ".clip"):
        plain = function
    else:
        raise NotEquivalent("its `out` may change the dtype that it works in")
    if not isinstance(target, NumpyNdarrayVariable):
        raise NotEquivalent("its `out` is no array")
    GraphCall(space, args, kwargs).ask_numpy(function)
    result = _in_graph(space, plain, plain.__name__, args, others)
    _in_graph(space, np.ndarray.__setitem__, ".__setitem__", (target, ConstantVariable(...), result), NO_KEYWORDS)
    return target


def _function_model(function: Callable[..., Any], name: str) -> Model:
    def model(space: GraphSpace, args: Arguments, kwargs: Keywords) -> VariableTracker:
        if name in _FROM_TENSORS and args and isinstance(tensor := space.realise(args[0]), TensorVariable):
            # NumPy warns that a tensor's `__array__` can't be told whether to copy.
            if name == "array" or "copy" in kwargs:
                raise GraphBreak(reasons.NUMPY, function=f"np.{name}", cause="it warns when it copies a tensor")
            args = (space.call(space.apply(getattr, tensor, ConstantVariable("__array__"))), *args[1:])
        return call(space, function, name, args, kwargs)

    return model


for _name in _CONSTRUCTORS.split():
    add_model(getattr(np, _name), _function_model(getattr(np, _name), _name))
for _cls in SCALAR_TYPES:
    add_model(_cls, _function_model(_cls, _cls.__name__))


@models(np.finfo.__new__)
def _limits_of_floats(space: ReadSpace, cls: Realised, dtype: Realised) -> VariableTracker:
    if cls.value is not np.finfo:
        raise NotModelled
    return call_in_guards(space, np.finfo, dtype)


@models(np.ufunc.__call__, type(np.sum).__call__)
def _call_object(
    space: GraphSpace, callee: Realised, /, *args: VariableTracker, **kwargs: VariableTracker
) -> VariableTracker:
    """Models the call of a ufunc, or of a function that takes part in `__array_function__`. Each kind is one class."""
    function: Any = callee.value
    if callee.source is None or (name := _public_name(function)) is None:
        raise NotModelled
    space.guards.identity(callee.source, function, function)
    return call(space, function, name, args, kwargs)


def _public_name(function: Any) -> str | None:
    name: str = function.__name__
    for prefix, module in (("", np), ("linalg.", np.linalg)):
        if vars(module).get(name) is function:
            return prefix + name
    module_name = getattr(function, "__module__", None)
    return f"fft.{name}" if module_name == "numpy.fft" else None


def array_method_model(method: Any) -> Model | None:
    if not isinstance(method, (types.MethodDescriptorType, types.WrapperDescriptorType)):
        return None
    name = method.__name__
    if not issubclass(method.__objclass__, (np.ndarray, np.generic, np.dtype)):
        return None
    is_binary = name in _REFLECTED or (name in _OPERATORS and name.strip("_") not in _UNARY)
    if name.startswith("_") and not (_equivalent_of(f".{name}") or name in _IN_PLACE or name in _OTHER_SPECIAL):
        return None

    def model(space: GraphSpace, args: Arguments, kwargs: Keywords) -> VariableTracker:
        if (
            is_binary
            and len(args) == 2
            and _returns_not_implemented(name, *(space.realise(arg).cls.value for arg in args))
        ):
            return NOT_IMPLEMENTED
        return call(space, method, f".{name}", args, kwargs)

    return model


def _returns_not_implemented(name: str, own: type, other: type) -> bool:
    """Whether a NumPy scalar leaves a binary operator to the other operand.

    It does so for a tensor, which has the higher `__array_priority__`, and for a sequence that is to be repeated.
    """
    is_repetition = name in ("__mul__", "__rmul__") and other in (list, tuple, str)
    return issubclass(own, np.generic) and (other in PLAIN_TENSORS or is_repetition)
