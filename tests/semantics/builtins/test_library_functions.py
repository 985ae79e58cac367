"""Small uses of the builtins and the standard library, each of which must be captured whole."""

import abc
import collections
import dataclasses
import enum
import fnmatch
import functools
import inspect
import json
import math
import numbers
import os
import re
import string
import textwrap
import types
import typing
from collections.abc import Callable, Mapping, Sequence

import pytest
import torch

from differential import case, compare_with_eager, probe

T = typing.TypeVar("T")


class Box(typing.Generic[T]):
    def __init__(self, item: T):
        self.item = item

    def scale(self, x: torch.Tensor, by: int = 2, *rest, name: str | None = None, **extra) -> torch.Tensor:
        return x * by

    @property
    def label(self):
        return "box"


class Shape(abc.ABC):
    @abc.abstractmethod
    def area(self): ...


class Square(Shape):
    def area(self):
        return 4


@typing.runtime_checkable
class HasArea(typing.Protocol):
    def area(self): ...


class Mode(str, enum.Enum):
    SUM = "sum"
    MEAN = "mean"


class Option(enum.Flag):
    A = 1
    B = 2
    C = 4


class Level(enum.IntEnum):
    HIGH = 2

    def __str__(self):
        return self.name


class Options(typing.TypedDict):
    width: int


@dataclasses.dataclass(slots=True, kw_only=True)
class Point:
    x: int = 0
    tags: list = dataclasses.field(default_factory=list)


class Defaults(dict):
    def __missing__(self, key):
        return len(key)

    __getattr__ = dict.__getitem__


class Ordered(collections.OrderedDict):
    pass


class Proxy:
    def __getattribute__(self, name):
        return getattr([], name)


class Name(str):
    def shout(self):
        return self.upper() + "!"


class Registered(type):
    def __call__(cls, *args):
        return "made", super().__call__(*args).size

    def __len__(cls):
        return 3


class Part(metaclass=Registered):
    def __init__(self, size):
        self.size = size


def annotated():
    def inner(x: typing.Optional[torch.Tensor], f: Callable[[int], list[int]] = None) -> dict[str, int] | None: ...

    inner.__annotations__["extra"] = int
    return inner.__annotations__


def wrapped():
    return functools.wraps(Box.scale)(lambda *args: None)


def parameters(function):
    return [(each.name, each.kind.name, each.default) for each in inspect.signature(function).parameters.values()]


BOX = Box(0)
USES = {
    "annotations": annotated,
    "generic class": lambda: (Box[int](3).item, list[int]([1]), typing.cast(typing.List[int], 1), Options(width=1)),
    "typing helpers": lambda: (typing.get_origin(dict[str, int]), typing.get_args(typing.Union[int, str])),
    "unions": lambda: (typing.get_args(int | None), isinstance(1, str | int), hasattr(int | None, "shape")),
    "abstract classes": lambda: (Square().area(), isinstance(Square(), Shape), isinstance(1.5, numbers.Integral)),
    "container classes": lambda: (isinstance({}, Mapping), isinstance("", typing.Sequence), issubclass(set, Sequence)),
    "protocol": lambda: (isinstance(Square(), HasArea), isinstance(1, HasArea)),
    "string enum": lambda: (Mode("sum") == "sum", {"mean": 1}[Mode.MEAN], f"{Mode.SUM}", repr(Mode.SUM), len(Mode)),
    "flags": lambda: (Option.A | Option.B, Option.C in ~Option.A, list(Option.A | Option.C), Option["B"].value),
    "dataclasses": lambda: (
        dataclasses.asdict(Point(tags=[Point()])),
        repr(Point()),
        Point() == Point(x=0),
    ),
    "signature of a method": lambda: parameters(Box(1).scale),
    "signature of a class": lambda: parameters(Box),
    "signature of a wrapper": lambda: parameters(wrapped()),
    "signature of a partial": lambda: parameters(functools.partial(Box.scale, 1, by=3)),
    "inspect": lambda: (inspect.isclass(Box), inspect.ismethod(Box(1).scale), inspect.isgeneratorfunction(annotated)),
    "argument names": lambda: (inspect.getfullargspec(Box.scale).args, Box.scale.__code__.co_varnames),
    "counter": lambda: (
        collections.Counter("abca") + collections.Counter(a=2),
        list(collections.Counter("aa").elements()),
    ),
    "user containers": lambda: (dict(collections.UserDict(a=1) | {"b": 2}), list(collections.UserList([1]) * 2)),
    "chain map": lambda: dict(collections.ChainMap({"a": 1}, {"a": 2, "b": 3}).new_child({"c": 4})),
    "ordered dict subclass": lambda: Ordered(a=1).setdefault("b", 2),
    "dict subclass": lambda: (Defaults(a=1)["four"], Defaults(a=1).a, Defaults.fromkeys("ab"), dict(Defaults(a=1))),
    "str subclass": lambda: (Name("a").shout(), Name("a") + "b", "x" + Name("a"), f"{Name('a'):>3}", list(Name("ab"))),
    "metaclass": lambda: (Part(2), len(Part), type(Part).__name__),
    "namespace": lambda: (types.SimpleNamespace(a=1) == types.SimpleNamespace(a=1), repr(types.SimpleNamespace(a=1))),
    "class attributes": lambda: (Square.mro(), Shape.__subclasses__(), "label" in dir(Box), "item" in dir(Box(1))),
    "property parts": lambda: (Box.label.fget.__name__, Box.label.setter(print).fset, Box.label.__doc__),
    "search": lambda: (re.match(r"layer\.(?P<n>\d+)", "layer.12.w")["n"], re.search("X", "x", re.I | re.M).span()),
    "substitute": lambda: (re.sub(r"\d", "#", "a1b2"), re.subn(r"\d", lambda m: m[0] * 2, "a1b2c3", count=2)),
    "split": lambda: (re.split(r"\W", "a b"), [m.start() for m in re.finditer("a", "aba")], re.escape("a.b")),
    "text": lambda: (
        textwrap.dedent("  a\n  b"),
        string.Template("$a!").substitute(a=1),
        fnmatch.fnmatch("a.w", "*.w"),
    ),
    "paths": lambda: (os.path.join("a", "b.pt"), os.path.splitext("a/b.pt"), os.path.basename("a/b")),
    "json": lambda: json.loads(json.dumps({"a": [1, 2.5, None]}, sort_keys=True)),
    "bytes": lambda: (int.from_bytes("ab".encode(), "big"), (258).to_bytes(2, "little"), bytes([1, 2]).hex()),
    "math": lambda: (
        math.hypot(3, 4),
        math.lcm(4, 6),
        math.frexp(8),
        math.fsum([0.1] * 3),
        math.isclose(1, 2, rel_tol=1),
    ),
    "translate": lambda: ("abc".translate(str.maketrans("a", "x")), "a b".partition(" "), "ab".startswith(("x", "a"))),
    "format": lambda: ("{a[0]}{b.real}".format(a=[1], b=2), "%(a)s" % {"a": 1}, "{a}".format_map({"a": 2})),
    "views": lambda: (
        {"a": [1]}.items() == {"a": [1]}.items(),
        {1: 2}.items() - {(1, 3)},
        {1: 2}.keys().isdisjoint("a"),
    ),
    "proxies": lambda: (
        types.MappingProxyType({1: 2}) | {3: 4},
        {1: 2}.keys().mapping == {1: 2},
        (1, 2) in {1: 2}.items(),
    ),
    "sets in sets": lambda: ({1} in {frozenset({1})}, {1: 2}.keys() <= {1, 3}),
    "wrapped functions": lambda: (staticmethod(wrapped).__wrapped__, classmethod(wrapped).__name__, [].pop.__name__),
    "methods as keys": lambda: (
        {BOX.scale: 1}[BOX.scale] + (hash(BOX.scale) == hash(BOX.scale)) + (BOX.scale != BOX.scale)
    ),
    "copied function": lambda: types.FunctionType(wrapped.__code__, globals(), "twin").__name__,
    "static attributes": lambda: (
        inspect.getattr_static(Box(1), "label") is Box.label,
        True.real,
        Level.HIGH.numerator,
    ),
    "sentinel": lambda: list(iter(iter("ab").__next__, "z")),
    "named tuple": lambda: repr(collections.namedtuple("Pair", ["a", "b"], defaults=[2])(1)),
    "proxy": lambda: (isinstance(Proxy(), list), isinstance(Proxy(), Sequence), isinstance(Proxy(), dict)),
    "own str": lambda: (f"{Level.HIGH} {Level.HIGH:d}", hasattr(Box, "__abstractmethods__"), Shape.__abstractmethods__),
    "slices": lambda: (slice(1, None).indices(4), range(9)[2::3], range(5).index(3), slice(1) == slice(1)),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_use_is_captured_whole(use):
    capture = compare_with_eager(lambda x: (probe(x), use()), torch.ones(2), calls=2, fullgraph=True)
    assert capture.is_whole


@case(whole=True)
def test_objects_describe_themselves_at_once_and_in_order(jit):
    class Counted:
        calls = 0

        def __repr__(self):
            self.calls += 1
            return f"<{self.calls}>"

        def __format__(self, spec):
            return f"{self!r}{spec}"

    @jit
    def f(x, item):
        texts = "{0:x} {0!r:>5} {k.calls}".format(item, k=item), "%s %-5r|%d%%" % (item, item, 3), "%s" % Mode.SUM
        texts += str([item, 1]), repr((item,)), f"{ {'a': item} }"
        return probe(x) * item.calls, {text: len(text) for text in texts}

    return f(torch.ones(2), Counted())


@case(breaks=["unsupported-arguments"])
def test_formatting_errors_and_cycles_are_the_real_ones(jit):
    @jit
    def f(x):
        cycle = [Mode.SUM]
        cycle.append(cycle)
        try:
            "{1}".format(Mode.SUM)  # noqa: F523, F524
        except IndexError as error:
            return probe(x), error, repr(cycle)

    return f(torch.ones(2))


@case(whole=True, compiles=2)
def test_strings_of_changing_numbers_need_no_new_segments(jit):
    @jit
    def f(x, step, history):
        x = probe(x)
        texts = f"{x.shape} {[step, (1, step)]}", "%d of %s" % (step, history), "{n:03}".format(n=step)
        return x, texts, "%d: %.1f" % (step, x.sum().item()), math.isclose(step, 0, abs_tol=99)

    return [f(torch.ones(step), step, [0.5] * step) for step in range(2, 8)]


class NumberedPath:
    def __fspath__(self):
        return 3


def started():
    generator = (number for number in (1, 2))
    next(generator)
    return generator


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "call",
    [
        lambda: os.fspath(NumberedPath()),
        lambda: types.MethodType(3, 4),
        lambda: types.MethodType(len, None),
        lambda: started().throw(ValueError, KeyError("inner")),
        lambda: started().throw(KeyError("one"), KeyError("other")),
        lambda: started().throw(KeyError, KeyError(), "no traceback"),
    ],
)
def test_arguments_that_the_real_function_refuses_or_converts(call):
    def program(x):
        try:
            return probe(x), call()
        except Exception as error:
            return probe(x), repr(error)

    assert compare_with_eager(program, torch.ones(2)).breaks == ["unsupported-arguments"]
