"""`trace` on each kind of callable, and on what isn't one."""

import asyncio
import copy
import functools
import inspect
import pickle

import pytest
import torch
from torch import nn

import tracer
from differential import Capture, assert_same, case, probe

X = torch.arange(4.0)


def scaled(x, /, factor=2, *rest, shift=1, **extra):
    """Scales and shifts."""
    return probe(x) * factor + shift + sum(rest) + sum(extra.values())


@tracer.trace(backend="eager")
def decorated(x):
    return x + 1


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x, gain=1):
        return probe(self.linear(x)) * gain

    def twice(self, x):
        return self(self(x))


@case(whole=True)
def test_every_kind_of_parameter(jit):
    f = jit(scaled)
    return f(X), f(X, 3, 4, 5), f(X, factor=5, shift=0), f(X, x=1, target=2, self=3, args=4)


@case(whole=True)
def test_methods_of_each_kind(jit):
    class Thing:
        offset = 1

        @jit
        def method(self, x):
            return probe(x) + self.offset

        @jit
        @classmethod
        def over_classmethod(cls, x):
            return probe(x) + cls.offset

        @classmethod
        @jit
        def under_classmethod(cls, x):
            return probe(x) - cls.offset

        @jit
        @staticmethod
        def over_staticmethod(x):
            return probe(x) * 2

        @property
        @jit
        def computed(self):
            return probe(X) * self.offset

    thing = Thing()
    return (
        thing.method(X),
        thing.over_classmethod(X),
        Thing.under_classmethod(X),
        thing.over_staticmethod(X),
        thing.computed,
    )


@case(whole=True)
def test_callables_without_a_frame_of_their_own(jit):
    class Doubler:
        def __call__(self, x):
            return probe(x) * 2

    targets = Doubler(), functools.partial(scaled, shift=5), torch.sin, torch.Tensor.cos, X.add, probe, Net().forward
    return [jit(target)(X) for target in targets]


@case(whole=True)
def test_functions_that_torch_has_made(jit):
    targets = nn.functional.relu, torch.no_grad()(scaled), torch.vmap(torch.sin), torch.func.grad(lambda x: x.sum())
    return [jit(target)(X) for target in targets]


@case(whole=True, compiles=1)
def test_tracing_twice_compiles_once(jit):
    return jit(jit(scaled))(X)


@case(whole=True, compiles=1)
def test_traced_callees_are_inlined(jit):
    inner, net = jit(scaled), jit(Net())
    return jit(lambda x: inner(net(x)) + net.forward(x))(X)


@case(whole=True, compiles=1)
def test_a_class_has_its_instances_traced(jit):
    @jit
    class Decorated(Net):
        pass

    return isinstance(Decorated, type), Decorated()(X), Decorated()(X)


@case(whole=True)
def test_a_generator_function(jit):
    @jit
    def powers(x):
        for exponent in range(3):
            yield probe(x) ** exponent

    return list(powers(X))


def test_a_coroutine_function_runs_as_it_is():
    async def later(x):
        await asyncio.sleep(0)
        return x + 1

    assert_same(asyncio.run(tracer.trace(later, backend="eager")(X)), X + 1)


def test_a_function_keeps_its_face():
    traced = tracer.trace(scaled, backend="eager")
    assert inspect.isfunction(traced) and inspect.signature(traced) == inspect.signature(scaled)
    assert (traced.__name__, traced.__doc__, traced.__module__) == ("scaled", "Scales and shifts.", __name__)
    assert pickle.loads(pickle.dumps(decorated)) is decorated


def test_a_wrong_call_gets_pythons_error():
    with pytest.raises(TypeError, match=r"^scaled\(\) missing 1 required positional argument: 'x'"):
        tracer.trace(scaled, backend="eager")()


def test_a_module_shares_all_state_with_its_original():
    net = Net()
    traced = tracer.trace(net, backend="eager")
    assert isinstance(traced, Net) and repr(traced) == repr(net)
    assert list(traced.state_dict()) == list(net.state_dict())
    traced.eval().double()
    traced.note = "seen by both"
    assert not net.training and net.linear.weight.dtype is torch.float64 and net.note == "seen by both"


@case(whole=True)
def test_a_modules_hooks_forward_and_other_methods(jit):
    net = jit(Net())
    net.register_forward_hook(lambda module, args, output: output + 1)
    return net(X, gain=2), net.forward(X), net.twice(X)


@case(whole=True)
def test_a_modules_forward_can_be_wrapped_and_put_back(jit):
    net = jit(Net())
    forward = net.forward
    net.forward = lambda x: forward(x) + 1
    wrapped = net(X)
    del net.forward
    return wrapped, net(X), list(inspect.signature(type(net).forward).parameters)


@case(whole=True)
def test_a_bound_method_stays_one(jit):
    net = Net()
    net.forward = jit(net.forward)
    twin = copy.deepcopy(net)
    nn.init.zeros_(twin.linear.weight)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    optimizer.step = jit(optimizer.step)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    net(X).sum().backward()
    optimizer.step()
    scheduler.step()
    return net(X), twin(X)


@case(whole=True)
def test_a_module_with_slots_or_a_new_class(jit):
    class Slotted(Net):
        __slots__ = ("gain",)

    slotted, linear = Slotted(), nn.Linear(4, 4)
    slotted.gain = 2
    first, second = jit(slotted), jit(linear)
    nn.utils.parametrizations.weight_norm(linear)
    return first(X, first.gain), second(X), second.weight


def test_another_modules_first_call_is_no_recompilation():
    narrow, wide = (tracer.trace(nn.Linear(4, width), backend="eager") for width in (2, 3))
    with tracer.record() as report:
        narrow(X), wide(X), wide(X[None])
    assert [each.cause for each in report.recompiles if "weight" in each.cause] == [] and len(report.recompiles) == 1


def test_a_slice_of_a_traced_sequential_is_a_plain_one():
    layers = nn.Sequential(nn.ReLU(), nn.Tanh(), nn.Sigmoid())
    part = tracer.trace(layers, backend="eager")[1:]
    assert type(part) is nn.Sequential
    assert_same(part(X), X.tanh().sigmoid())


def test_a_replica_of_a_traced_module_is_traced():
    capture = Capture()
    replica = tracer.trace(nn.Tanh(), backend=capture)._replicate_for_data_parallel()
    assert_same(replica(X), X.tanh())
    assert capture.runs == 1


@pytest.mark.parametrize(
    ("target", "settings", "error", "message"),
    [
        (3, {}, TypeError, "a function, a method, an nn.Module or another callable, not a value of type int"),
        (None, {}, TypeError, "not a value of type NoneType"),
        ("eager", {}, TypeError, r"write trace\(backend='eager'\)"),
        (scaled, {"backend": "inducter"}, ValueError, "unknown backend 'inducter': choose 'inductor', 'eager'"),
        (scaled, {"backend": 3}, TypeError, "backend can't be 3"),
        (scaled, {"mode": "fast"}, ValueError, "reduce-overhead"),
        (scaled, {"options": {"no_such_option": 1}}, ValueError, "no_such_option"),
        (scaled, {"options": ["a"]}, TypeError, "options must be a dict"),
        (scaled, {"fullgraph": "yes"}, TypeError, "fullgraph must be True or False, not 'yes'"),
        (scaled, {"dynamic": 0}, TypeError, "dynamic must be None, True or False, not 0"),
        (scaled, {"verify": None}, TypeError, "verify must be True or False, not None"),
        (scaled, {"fulgraph": True}, TypeError, "fulgraph"),
    ],
)
def test_bad_arguments_fail_at_decoration(target, settings, error, message):
    with pytest.raises(error, match=message):
        tracer.trace(target, **settings)
    with pytest.raises(error, match=message):
        tracer.trace(**settings)(target)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_traced_module_that_its_original_refers_to_can_be_copied(duplicate):
    net = Net()
    net.owners = [traced := tracer.trace(net, backend="eager")]
    for twin in (duplicate(traced), duplicate(net).owners[0]):
        assert twin.owners[0] is twin and tracer.is_traced(twin) and twin.linear is not net.linear
        assert torch.equal(twin(X), net(X))


def test_no_change_through_a_traced_module_is_lost():
    class Scaled(nn.Module):
        __slots__ = ("factor",)

        def forward(self, x):
            return x * self.factor

    traced = tracer.trace(Scaled(), backend="eager")
    traced.factor = 3
    assert torch.equal(traced(X), X * 3)
    with pytest.raises(AttributeError, match="Change the module, and then trace it"):
        traced._orig_mod = Net()
    with pytest.raises(AttributeError, match="Change the module, and then trace it"):
        traced.__class__ = type("Other", (type(traced),), {"forward": lambda self, x: x, "__slots__": ()})
