"""Each kind of value has a tracker, which lists its children and reconstructs the value when it escapes."""

import collections
import functools

import numpy as np
import pytest
import torch

from differential import compare_scenario
from tracer import variables
from tracer.recording.side_effects import SideEffects


class Tagged(torch.Tensor):
    pass


class Box:
    def __init__(self, content):
        self.content = content

    def method(self):
        return super()


def closure(x):
    return lambda: x


def caught(x):
    try:
        raise KeyError(x)
    except KeyError as error:
        return error


def relabelled(x):
    x.__class__ = Tagged
    return x


def tensor_in(value):
    return value[0]


# The tracker, how a value is made from a tensor, and how to get something comparable out of the value.
HOLDERS = [
    ("TupleVariable", lambda x: (x,), tensor_in),
    ("ListVariable", lambda x: collections.deque([x], 3), tensor_in),
    ("DictVariable", lambda x: {0: x}, tensor_in),
    ("SetVariable", lambda x: {x}, set.pop),
    ("SliceVariable", lambda x: slice(x), lambda part: part.stop),
    ("ObjectVariable", Box, lambda box: box.content),
    ("MethodVariable", lambda x: Box(x).method, lambda method: method.__self__.content),
    ("SuperVariable", lambda x: Box(x).method(), lambda proxy: proxy.__self__.content),
    ("FunctionVariable", closure, lambda function: function()),
    ("CellVariable", lambda x: closure(x).__closure__[0], lambda cell: cell.cell_contents),
    ("ExceptionVariable", caught, lambda error: error.args[0]),
    ("GeneratorVariable", lambda x: (each for each in [x]), next),
    ("SequenceIterator", lambda x: iter([x]), next),
    ("DictIterator", lambda x: iter({0: x}.values()), next),
    ("NativeObjectVariable", lambda x: functools.partial(abs, x), lambda call: call()),
    ("TensorVariable", lambda x: x[1:], lambda view: view),
    ("TensorSubclassVariable", lambda x: x.as_subclass(Tagged), lambda tagged: (type(tagged), tagged.tolist())),
    ("TensorSubclassVariable", relabelled, lambda tagged: (type(tagged), tagged.tolist())),
    ("StorageVariable", lambda x: x.untyped_storage(), lambda storage: storage.tolist()),
    ("NumpyNdarrayVariable", lambda x: x.numpy(), np.ndarray.tolist),
]
LEAVES = [
    ("DataPointerVariable", lambda x: (x, x.data_ptr()), lambda pair: pair[0].data_ptr() == pair[1]),
    ("TracebackVariable", lambda x: (x, caught(0).__traceback__), lambda pair: pair[1].tb_lineno),
    ("DeferredVariable", lambda x: f"{x}", str),
    ("GraphScalar", lambda x: x.sum().item(), float),
]


@pytest.fixture
def escaped(monkeypatch):
    """The variables that the epilogue has been asked for."""
    found, reference = [], SideEffects.reference
    monkeypatch.setattr(SideEffects, "reference", lambda self, each: found.append(each) or reference(self, each))
    return found


def leads_to_a_tensor(variable):
    seen, pending = set(), [variable]
    while pending:
        for child in pending.pop().children():
            if vars(child) and child.source is None and child not in seen:  # Those from outside have been emptied.
                seen.add(child)
                pending.append(child)
    return any(type(each) is variables.TensorVariable for each in seen)


@pytest.mark.parametrize("name, make, unpack", HOLDERS + LEAVES, ids=[row[0] for row in HOLDERS + LEAVES])
def test_a_value_that_escapes(escaped, name, make, unpack):
    def scenario(jit):
        return unpack(jit(lambda x: make(x + 1))(torch.arange(3.0)))

    assert compare_scenario(scenario).is_whole
    trackers = [each for each in escaped if type(each) is getattr(variables, name)]
    assert trackers
    if (name, make, unpack) in HOLDERS and make is not relabelled:
        assert leads_to_a_tensor(trackers[0])
