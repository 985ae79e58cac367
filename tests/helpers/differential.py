"""Runs a program as plain Python and under the tracer, and compares all that can be seen."""

import contextlib
import copy
import dataclasses
import enum
import functools
import io
import math
import random
import threading
from collections.abc import Mapping

import numpy as np
import torch

import tracer
from tracer import events

_position = threading.local()
_probes = {"inside": 0, "outside": 0}
_library = torch.library.Library("tests", "DEF")
_library.define("probe(Tensor x) -> Tensor")


def _run_probe(x):
    _probes["inside" if getattr(_position, "depth", 0) else "outside"] += 1
    return x.clone()


_library.impl("probe", _run_probe, "CompositeExplicitAutograd")
torch.library.register_fake("tests::probe", torch.empty_like, lib=_library)
torch.library.register_autograd("tests::probe", lambda ctx, grad: grad, lib=_library)

probe = torch.ops.tests.probe.default
"""An identity operator that notes whether it ran inside a graph."""


class Capture:
    """A backend that runs each graph as it is, and a listener. Together they tell what was captured."""

    def __init__(self):
        self.graphs = []
        self.runs = 0
        """How often a graph has run."""
        self.breaks = []
        """The reason of each break, each time that it was reached."""
        self.fallbacks = []
        self.recompiles = []
        self.probes_outside_graphs = 0
        self.result = None

    @property
    def compilations(self):
        return len(self.graphs)

    @property
    def is_whole(self):
        return self.runs > 0 and not self.breaks and not self.fallbacks and not self.probes_outside_graphs

    def __call__(self, module, inputs):
        self.graphs.append(module)

        def run(*args):
            self.runs += 1
            _position.depth = getattr(_position, "depth", 0) + 1
            try:
                return module(*args)
            finally:
                _position.depth -= 1

        return run

    def listen(self, event):
        if isinstance(event, events.Ran):
            self.runs += event.segment.operators > 0 and event.segment.backend != "Capture"
            self.breaks += [event.segment.stop.reason] if event.segment.stop else []
        elif isinstance(event, events.FellBack):
            self.fallbacks.append(event.reason)
        elif isinstance(event, events.Recompiled):
            self.recompiles.append(event.cause)

    def __repr__(self):
        names = ("compilations", "runs", "breaks", "fallbacks", "recompiles", "probes_outside_graphs")
        return f"Capture({', '.join(f'{name}={getattr(self, name)!r:.300}' for name in names)})"


def assert_same(actual, expected, tolerance=None, at="result"):
    """Equal types, structure, values and strides, and the same tensors share memory. `tolerance` replaces torch's."""
    tensors = []
    _assert_equal(actual, expected, tolerance, at, tensors)
    owners = {}, {}
    for place, *pair in tensors:
        ours, theirs = (_owner(tensor, place, seen) for tensor, seen in zip(pair, owners))
        assert ours == theirs, f"{place} lies in the memory of {ours}, and should lie in that of {theirs}"


def _owner(tensor, place, seen):
    """The first tensor that had this memory, and how many bytes further on this one starts."""
    first, start = seen.setdefault(tensor.untyped_storage().data_ptr(), (place, tensor.data_ptr()))
    return first, tensor.data_ptr() - start


def _has_memory(tensor):
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return is_plain and not tensor.is_nested and not tensor.is_meta and tensor.numel() > 0


def _strides(tensor):
    """That of a dimension of size 1 means nothing."""
    return [step for step, size in zip(tensor.stride(), tensor.shape) if size > 1]


def _assert_equal(actual, expected, tolerance, at, tensors):
    def compare(one, other, path=""):
        _assert_equal(one, other, tolerance, at + path, tensors)

    assert type(actual).__qualname__ == type(expected).__qualname__, f"{at}: {actual!r} is not like {expected!r}"
    if isinstance(expected, torch.Tensor):
        assert actual.requires_grad == expected.requires_grad, f"{at}: requires_grad differs"
        options = {"rtol": tolerance, "atol": tolerance, "equal_nan": True, "msg": lambda text: f"{at}: {text}"}
        torch.testing.assert_close(actual, expected, **options)
        if _has_memory(expected):
            assert _strides(actual) == _strides(expected), f"{at}: strides {actual.stride()}, not {expected.stride()}"
            tensors.append((at, actual, expected))
        if expected.is_leaf and expected.requires_grad:
            compare(actual.grad, expected.grad, ".grad")
    elif isinstance(expected, (np.ndarray, np.generic)):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), f"{at}: dtype or shape differs"
        np.testing.assert_allclose(actual, expected, rtol=tolerance or 1e-5, atol=tolerance or 1e-6, err_msg=at)
    elif isinstance(expected, torch.nn.Module):
        compare(actual.state_dict(keep_vars=True), expected.state_dict(keep_vars=True))
    elif isinstance(expected, torch.optim.Optimizer):
        compare(actual.state_dict(), expected.state_dict())
    elif isinstance(expected, Mapping):
        assert list(actual) == list(expected), f"{at}: keys {list(actual)} are not {list(expected)}"
        for key in expected:
            compare(actual[key], expected[key], f"[{key!r}]")
    elif isinstance(expected, (list, tuple)):
        assert len(actual) == len(expected), f"{at}: {actual!r} is not as long as {expected!r}"
        for index, (one, other) in enumerate(zip(actual, expected)):
            compare(one, other, f"[{index}]")
    elif isinstance(expected, BaseException):
        assert str(actual) == str(expected), f"{at}: {actual!r} is not {expected!r}"
    elif isinstance(expected, float):
        close = math.isclose(actual, expected, rel_tol=tolerance or 1e-6, abs_tol=tolerance or 1e-9)
        assert close or (math.isnan(actual) and math.isnan(expected)), f"{at}: {actual} is not {expected}"
    elif _is_record(expected):
        compare(vars(actual), vars(expected))
    else:
        assert actual == expected, f"{at}: {actual!r} is not {expected!r}"


def _is_record(value):
    by_fields = dataclasses.is_dataclass(value) or type(value).__eq__ is object.__eq__
    return by_fields and hasattr(value, "__dict__") and not callable(value) and not isinstance(value, enum.Enum)


def _observe(scenario, jit):
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        result = scenario(jit)
    modes = torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), torch.get_default_dtype()
    return {"returned": result, "printed": output.getvalue(), "modes": modes}


def _plain(function=None, **options):
    return _plain if function is None else function


def compare_scenario(scenario, tolerance=None, **options):
    """A scenario takes a decorator, applies it to what it wants traced, and returns all that it saw."""
    expected = _observe(scenario, _plain)
    capture, outside = Capture(), _probes["outside"]
    jit = functools.partial(tracer.trace, **{"backend": capture, **options})
    with events.listening(capture.listen):
        actual = _observe(scenario, jit)
    capture.probes_outside_graphs, capture.result = _probes["outside"] - outside, actual["returned"]
    assert_same(actual, expected, tolerance)
    # Calls take a shorter way while nobody listens, and now find their segments cached.
    graphs, runs = list(capture.graphs), capture.runs
    assert_same(_observe(scenario, jit), expected, tolerance, "second result")
    capture.graphs, capture.runs = graphs, runs
    return capture


def compare_with_eager(program, *args, calls=1, raises=(), tolerance=None, **options):
    """Calls the program on copies of the arguments, which are compared afterwards too."""

    def scenario(jit):
        function, copies = copy.deepcopy((program, args))
        traced, results = jit(function), []
        for _ in range(calls):
            try:
                results.append(traced(*copies))
            except raises as error:
                results.append(error)
        module = function if isinstance(function, torch.nn.Module) else None
        return {"results": results, "arguments": copies, "module": module}

    return compare_scenario(scenario, tolerance, **options)


def case(*, whole=False, compiles=None, breaks=None, fallbacks=(), **options):
    """Makes a test of a scenario. No probe may run outside a graph.

    Args:
        whole: It runs in graphs, with no break.
        compiles: The most graphs that it may compile.
        breaks: The set of reasons that it breaks for.
        fallbacks: The set of reasons that it runs natively for.
    """
    assert whole or compiles is not None or breaks is not None, "say what is captured"

    def make_test(scenario):
        def test():
            capture = compare_scenario(scenario, **options)
            assert not capture.probes_outside_graphs, capture
            assert set(capture.fallbacks) == set(fallbacks), capture
            assert not whole or capture.is_whole, capture
            assert compiles is None or capture.compilations <= compiles, capture
            assert breaks is None or set(capture.breaks) == set(breaks), capture

        test.__name__, test.__doc__, test.__module__ = scenario.__name__, scenario.__doc__, scenario.__module__
        return test

    return make_test
