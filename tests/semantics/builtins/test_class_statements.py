"""Classes that traced code defines. Each call makes a new one, as in plain Python."""

import abc
import collections
import dataclasses
import enum
import functools
import typing

import torch

import tracer
from differential import case, probe


@case(whole=True, compiles=1)
def test_each_call_makes_its_own_class(jit):
    @jit
    def f(x):
        offset = probe(x) + 1

        class Shift:
            """Adds."""

            times: int = 2
            table = [times * 2, offset]
            del times

            def __call__(self, y):
                return y + offset * self.table[0]

        return Shift()(x), Shift

    (one, first), (other, second) = f(torch.ones(2)), f(torch.zeros(2))
    facts = first.__qualname__, first.__module__, first.__doc__, first.__annotations__, hasattr(first, "times")
    return one, other, first is second, first()(one), second.table, facts


@case(whole=True)
def test_inheritance_descriptors_and_slots(jit):
    class Named:
        def __set_name__(self, owner, name):
            self.label = f"{owner.__name__}.{name}"

    @jit
    def f(x):
        class Base:
            __slots__ = ("value",)
            named = Named()

            def __new__(cls, *args):
                return super().__new__(cls)

            def __init__(self, value):
                self.value = probe(value)

            @property
            def double(self):
                return self.value * 2

            def __eq__(self, other):
                return True

            def __iter__(self):
                yield self.value

        class Child(Base):
            @classmethod
            def of(cls, value):
                return cls(value + 1)

            @property
            def double(self):
                return super().double + 1

        child = Child.of(x)
        kinds = isinstance(child, Base), Child.__hash__
        return child.double, Base.named.label, kinds, child

    *results, child = f(torch.ones(2))
    return results, child.double, list(child), vars(child)


@case(whole=True)
def test_a_module_and_an_exception_defined_inside(jit):
    @jit
    def f(x):
        class Refusal(ValueError):
            pass

        class Double(torch.nn.Module):
            def forward(self, y):
                raise Refusal(probe(y) * 2)

        try:
            Double()(x)
        except Refusal as error:
            return error.args

    return f(torch.ones(2)), f(torch.ones(2))


@case(whole=True)
def test_metaclasses_and_the_three_argument_type(jit):
    made = []

    class Listed(type):
        def __new__(metaclass, name, bases, namespace, scale=1):
            cls = super().__new__(metaclass, name, bases, {**namespace, "scale": scale})
            made.append(cls)
            return cls

        def __init__(cls, *args, **kwargs):
            super().__init__(*args)

    @jit
    def f(x):
        class Layer(metaclass=Listed, scale=3):
            pass

        twins = [type("Twin", (), {"shift": x}) for _ in range(2)]
        return probe(x) * Layer.scale + twins[0].shift, twins[0] is twins[1], twins[0].__module__

    return f(torch.ones(2)), f(torch.ones(2)), [cls.__name__ for cls in made], made[0] is made[1]


@case(breaks=["explicit", "frame-access", "native-call", "unsupported-arguments"])
def test_classes_with_hooks_are_made_natively_and_once(jit):
    log = []

    class Watched:
        def __init_subclass__(cls):
            log.append(cls.__name__)

    @jit
    def f(x):
        class Child(Watched):
            log.append("body")

        class Abstract(abc.ABC):
            tracer.graph_break()

        @dataclasses.dataclass
        class Record:
            value: torch.Tensor

        class Mode(enum.Enum):
            FAST = 1

        log.append(repr(Mode(1)))

        class Pair(typing.NamedTuple):
            first: torch.Tensor

        return probe(Record(Pair(probe(x)).first).value)

    return f(torch.ones(2)), f(torch.ones(2)), log


@case(breaks=["unsupported-arguments"])
def test_questions_see_what_the_same_call_has_changed(jit):
    @jit
    def f(x, describe):
        class Bag:
            def __iter__(self): ...

        Bag.__len__ = lambda self: 0
        describe.register(Bag, lambda value: "bag")
        kinds = [isinstance(Bag(), kind) for kind in (collections.abc.Sized, collections.abc.Iterable)]
        return probe(x), kinds, describe(Bag())

    return f(torch.ones(2), functools.singledispatch(lambda value: "other"))
