"""Corners of the builtins, each compared with plain Python."""

import cmath
import collections
import operator
import sys
import types
import weakref

import pytest
import torch

from differential import case, compare_scenario

X = torch.ones(2)


class Named:
    """Equal to its name, as a data set's split is."""

    def __init__(self, name):
        self.name = name

    def __hash__(self):
        return hash(self.name)

    def __eq__(self, other):
        return self.name == getattr(other, "name", other)


class Queue(collections.deque):
    pass


class Seven(int):
    __hash__ = int.__hash__

    def __index__(self):
        return 8

    def __eq__(self, other):
        return True


class Both:
    __float__, __complex__ = (lambda self: 2.0), (lambda self: 3j)


class NoText:
    def __str__(self):
        return None


def holding_itself():
    mapping = collections.UserDict()
    mapping[1] = mapping
    return repr(mapping)


def forgetting_import():
    error = ImportError("first", name="module")
    error.__init__()
    return error.msg, error.name


PROGRAMS = {
    "digits in a buffer": lambda: (int(bytearray(b"12")), float(memoryview(b"1.5"))),
    "a string that equals a key": lambda: ({Named("train"): 1}.get("train"), "test" in {Named("test")}),
    "a copy of a subclass of deque": lambda: type(Queue([1]).copy()),
    "a subclass of int as an index": lambda: (operator.index(Seven(7)), Seven(11) in range(3)),
    "cmath prefers __complex__": lambda: cmath.sqrt(Both()),
    "__str__ gives no string": lambda: str(NoText()),
    "a bool from int.__new__": lambda: int.__new__(bool, 0),
    "a context that is no exception": lambda: setattr(ValueError(), "__context__", 1),
    "a container that holds itself": holding_itself,
    "an ImportError that is initialised again": forgetting_import,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_as_in_plain_python(name):
    def scenario(jit):
        try:
            return jit(lambda x: (x + 1, PROGRAMS[name]()))(X)
        except TypeError as error:
            return str(error)

    capture = compare_scenario(scenario)
    assert capture.runs and not capture.fallbacks


@case(whole=True)
def test_an_error_of_getattr_names_its_object_for_pythons_suggestion(jit):
    layer = torch.nn.Linear(2, 2)
    with pytest.raises(AttributeError) as raised:
        jit(lambda x: (x + 1) @ layer.wieght)(X)
    return raised.value.name, raised.value.obj is layer


@case(whole=True)
def test_errors_of_the_system_with_one_message(jit):
    def program(x):
        found = []
        for kind in (FileNotFoundError, OSError, SystemExit, SyntaxError):
            try:
                raise kind("gone")
            except (OSError, SystemExit, SyntaxError) as error:
                found.append(error)
        return x + 1, found, found[0].errno, str(found[0]), found[2].code

    _, errors, *rest = jit(program)(X)
    return [(type(each), each.args, str(each)) for each in errors], errors[2].code, rest


@case(whole=True)
def test_the_ids_of_new_objects_are_compared(jit):
    def program(x):
        first, second = [], []
        return x + (1 if id(first) != id(second) else 2) + (4 if id(first) == id(first) else 8)

    return jit(program)(X)


class Node:
    scale = 2

    def __call__(self, x):
        return x * self.scale


@case(whole=True, compiles=3)
def test_a_proxy_from_outside_follows_its_referent(jit):
    def program(x, proxy):
        proxy.seen = True
        return proxy(x) + proxy.scale + isinstance(proxy, Node)

    first, second, traced = Node(), Node(), jit(program)
    second.scale = 3
    return [traced(X, weakref.proxy(each)) for each in (first, second)], first.seen, second.seen


@case(whole=True)
def test_a_new_proxy_works_while_its_referent_is_held(jit):
    def program(x):
        owner = types.SimpleNamespace(node=Node())
        proxy = weakref.proxy(owner.node)
        proxy.scale = 5
        return proxy(x), proxy is weakref.proxy(owner.node), owner, proxy

    result, is_same, owner, proxy = jit(program)(X)
    return result, is_same, proxy.scale, sys.getrefcount(owner.node)


@case(breaks=["unsupported-arguments"])
def test_a_proxy_whose_referent_has_died_raises(jit):
    def program(x):
        proxy = weakref.proxy(Node())
        try:
            return x + 1, proxy.scale
        except ReferenceError:
            return x + 1, None

    return jit(program)(X)
