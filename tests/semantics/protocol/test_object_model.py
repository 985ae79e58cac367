"""Classes and their protocols: dataclasses, enums, slots, descriptors, `super`, operators."""

import dataclasses
import enum
import typing

import torch

from differential import case, probe


def vec():
    return torch.tensor([1.0, -2.0, 3.0])


@case(whole=True)
def test_dataclass_features(jit):
    @dataclasses.dataclass
    class Batch:
        data: torch.Tensor
        tags: list = dataclasses.field(default_factory=list)
        rows: int = dataclasses.field(init=False)

        def __post_init__(self):
            self.rows = len(self.data)

    @jit
    def f(x):
        first = Batch(probe(x))
        first.tags.append("seen")
        return first, dataclasses.replace(first, data=x[:2]), [field.name for field in dataclasses.fields(first)]

    first, second, names = f(vec())
    return vars(first), vars(second), names, first.tags is second.tags


@case(whole=True)
def test_frozen_dataclass_as_a_key(jit):
    @dataclasses.dataclass(frozen=True, order=True)
    class Key:
        layer: int
        part: str = "q"

    @jit
    def f(x):
        table = {Key(1): probe(x), Key(0, "v"): x * 2}
        try:
            Key(1).layer = 2
        except dataclasses.FrozenInstanceError:
            x = -x
        return table[Key(1, "q")] + x, min(table).part, Key(2) in table

    return f(vec())


@case(whole=True)
def test_named_tuples(jit):
    class State(typing.NamedTuple):
        value: torch.Tensor
        step: int = 0

        def advance(self):
            return self._replace(value=probe(self.value) * 2, step=self.step + 1)

    @jit
    def f(state):
        state = state.advance().advance()
        return state, state._asdict(), State._make(state)[1], state._fields

    return f(State(vec()))


@case(whole=True)
def test_enums_and_flags(jit):
    class Mode(enum.Enum):
        SUM = "sum"
        MEAN = "mean"

    class Option(enum.IntFlag):
        NEGATE = 1
        DOUBLE = 2

    @jit
    def f(x, mode, options):
        x = probe(x).sum() if mode is Mode("sum") else getattr(x, mode.value)()
        return -x if Option.NEGATE in options else x * int(options), mode.name, [m.value for m in Mode]

    return f(vec(), Mode.SUM, Option.DOUBLE), f(vec(), Mode["MEAN"], Option.NEGATE | Option.DOUBLE)


@case(whole=True)
def test_slots_and_properties(jit):
    class Clamped:
        __slots__ = ("_value", "unset")

        @property
        def value(self):
            return self._value + 1

        @value.setter
        def value(self, new):
            self._value = probe(new).clamp(min=0)

    @jit
    def f(x):
        box = Clamped()
        box.value = x
        box.value *= 2
        return box, hasattr(box, "unset"), hasattr(box, "__dict__")

    box, *flags = f(vec())
    return box.value, flags


@case(whole=True)
def test_descriptor_precedence(jit):
    class Plain:
        def __get__(self, instance, owner):
            return 2

    class Data(Plain):
        def __set__(self, instance, value):
            instance.__dict__["stored"] = value

    class Holder:
        weak, strong = Plain(), Data()

    @jit
    def f(x, holder):
        holder.strong = 7
        return probe(x) * holder.weak + holder.strong, Holder.weak

    holder = Holder()
    vars(holder).update(weak=10, strong=20)
    return f(vec(), holder), vars(holder)


@case(whole=True)
def test_super_follows_the_mro(jit):
    class Base:
        def run(self, x):
            return probe(x) + 1

        @classmethod
        def label(cls):
            return cls.__name__

    class Left(Base):
        def run(self, x):
            return super().run(x) * 2

    class Right(Base):
        def run(self, x):
            return super().run(x) ** 2

    class Both(Left, Right):
        @classmethod
        def label(cls):
            return super().label().lower()

    return jit(lambda x: (Both().run(x), super(Left, Both()).run(x), Both.label()))(vec())


@case(whole=True)
def test_attribute_hooks(jit):
    class Config:
        def __init__(self, **values):
            object.__setattr__(self, "values", values)

        def __getattr__(self, name):
            try:
                return self.values[name]
            except KeyError:
                raise AttributeError(name) from None

        def __setattr__(self, name, value):
            self.values[name.lower()] = value

    @jit
    def f(x, config):
        config.SHIFT = config.scale + 1
        return probe(x) * config.shift + getattr(config, "absent", 5)

    config = Config(scale=2)
    return f(vec(), config), config.values


@case(whole=True)
def test_operator_overloading(jit):
    class Dual:
        def __init__(self, value):
            self.value = value

        def __add__(self, other):
            return Dual(self.value + other.value) if isinstance(other, Dual) else NotImplemented

        def __rmul__(self, other):
            return Dual(probe(self.value) * other)

        def __getitem__(self, index):
            return (self.value, -self.value)[index]

        def __len__(self):
            return 0

    @jit
    def f(x):
        total = alias = Dual(x)
        total += 3 * total
        return list(total), total is alias, bool(total)

    return f(vec())


@case(whole=True)
def test_class_defined_inside(jit):
    @jit
    def f(x):
        offset = probe(x) + 1

        class Shift:
            times = 2

            def __call__(self, y):
                return probe(y) + offset * self.times

        return probe(Shift()(x))

    return f(vec()), f(-vec())
