"""The classes, helpers and state that generated programs use. Each run executes this file anew, as their globals."""

import collections
import contextlib
import copy  # noqa: F401
import functools  # noqa: F401
import itertools  # noqa: F401
import os
import sys  # noqa: F401

import torch

import tracer
from differential import probe  # noqa: F401

SCALE = 2
log = []
kept = []
queue = collections.deque([1, 2], maxlen=4)
ordered = collections.OrderedDict(p=1, q=2)
where = torch.tensor([1, 0])


class Failure(Exception):
    def __init__(self, code=0):
        super().__init__("failure", code)
        self.code = code


class Doubled:
    """A data descriptor."""

    def __get__(self, instance, owner):
        return self if instance is None else instance.__dict__.get("stored", 1) * 2 % 11

    def __set__(self, instance, value):
        instance.__dict__["stored"] = value


class Base:
    shared = 3
    doubled = Doubled()

    def __init__(self, value=1):
        self.value = value
        self.items = [value]

    def step(self, by):
        self.value = (self.value + by) % 11
        return self.value

    @property
    def checked(self):
        if self.value % 3 == 0:
            raise AttributeError("unlucky")
        return self.value

    @checked.setter
    def checked(self, value):
        log.append("set")
        self.value = value

    @classmethod
    def make(cls, value):
        return cls(value + cls.shared)

    def __add__(self, other):
        return self.value + other if isinstance(other, int) else NotImplemented

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]

    def __repr__(self):
        return f"{type(self).__name__}({self.value})"


class Child(Base):
    __match_args__ = ("value", "items")

    def step(self, by):
        return super().step(by + 1) - 1

    def __radd__(self, other):
        return self.value - 1

    def __iadd__(self, other):
        self.value += 1
        return self

    def __getattr__(self, name):
        if name in ("checked", "spare"):
            return len(name)
        raise AttributeError(name)


class Point:
    """Equal points are one key."""

    def __init__(self, at):
        self.at = at

    def __eq__(self, other):
        return isinstance(other, Point) and self.at == other.at

    def __hash__(self):
        return self.at


class Slots:
    __slots__ = ("first", "second")


class Tally(dict):
    def __missing__(self, key):
        log.append(key)
        return 0


class Countdown:
    def __init__(self, start):
        self.left = start

    def __iter__(self):
        return self

    def __next__(self):
        if self.left <= 0:
            raise StopIteration
        self.left -= 1
        return self.left


class Scope:
    def __init__(self, swallows):
        self.swallows = swallows

    def __enter__(self):
        log.append("enter")
        return 4

    def __exit__(self, kind, error, traceback):
        log.append(error)
        return self.swallows


class Resource:
    def __init__(self, label):
        self.label = label

    def __del__(self):
        log.append(("released", self.label))


@contextlib.contextmanager
def staged(value, recovers):
    log.append("staged")
    try:
        yield value
    except LookupError:
        if not recovers:
            raise
    finally:
        log.append("unstaged")


def counting(limit):
    try:
        for count in range(limit % 4):
            sent = yield count
            if sent is not None:
                log.append(sent)
        return limit
    except KeyError:
        yield -1
    finally:
        log.append("counted")


def relay(inner):
    log.append((yield from inner))
    yield 5


def note(value):
    log.append(value)
    return value


def combine(first, second=2, /, *rest, scale=1, **named):
    return (first + second * scale + len(rest) + len(named)) % 11


def remember(value, memory=[]):
    memory.append(value)
    return memory[0] + len(memory)


def make_counter():
    count = 0

    def counter(by):
        nonlocal count
        count = (count + by) % 11
        return count

    return counter


counter = make_counter()


def fail(error):
    raise error


def pause(value):
    tracer.graph_break()
    return value


def native(value):
    return value if os.getpid() else None


def descend(depth, value):
    return pause(value) if depth <= 0 else descend(depth - 1, pause(value)) + 1


class State:
    """What the calls of one run share."""

    def __init__(self):
        self.x, self.y = torch.tensor([1.0, -2.0]), torch.tensor([0.5, 3.0])
        self.n, self.m, self.s = 3, 1, "p"
        self.a, self.b = [1, 2, 3], [4, 0]
        self.d, self.u = {"p": 1, "q": 2}, {1, 2}
        self.o, self.p, self.slots = Base(2), Child(4), Slots()
        self.slots.first = 5
        self.stream = iter(range(40))
