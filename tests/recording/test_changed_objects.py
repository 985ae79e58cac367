"""Whatever changes between calls is noticed: globals, cells, attributes, code and containers."""

import contextvars
import os
import types

import torch
from pieces import vec
from torch import nn

from differential import case, probe

SCALE = 1


def activation(x):
    return x


@case(whole=True)
def test_global_value(jit):
    global SCALE
    f = jit(lambda x: probe(x) * SCALE)
    results = []
    for SCALE in (2, 3, 0.5, torch.tensor(4.0), 2):
        results.append(f(vec()))
    return results


@case(whole=True)
def test_global_function_rebound(jit):
    global activation
    f = jit(lambda x: activation(probe(x)))
    results = []
    for activation in (torch.relu, torch.tanh, lambda x: x * 2, lambda x: x * 3):
        results.append(f(vec()))
    return results


@case(whole=True)
def test_builtin_shadowed_by_a_new_global(jit):
    f = jit(lambda x: probe(x) * abs(-2))
    before = f(vec())
    globals()["abs"] = lambda n: 100
    try:
        return before, f(vec())
    finally:
        del globals()["abs"]


@case(whole=True)
def test_closure_cell(jit):
    scale = 2
    f = jit(lambda x: probe(x) * scale)
    before = f(vec())
    scale = 5
    return before, f(vec())


@case(whole=True)
def test_closures_with_the_same_code(jit):
    def make(scale):
        return lambda x, shift=scale + 1: probe(x) * scale + shift

    apply = jit(lambda g, x: g(x))
    return [apply(make(k), vec()) for k in (1, 2)], [jit(make(k))(vec()) for k in (3, 4)]


@case(whole=True)
def test_class_attribute_then_instance_attribute(jit):
    class Base:
        scale = 2

    class Child(Base):
        pass

    child = Child()
    f = jit(lambda x: probe(x) * child.scale)
    results = [f(vec())]
    for owner, value in [(Base, 3), (Child, 4), (child, 5)]:
        owner.scale = value
        results.append(f(vec()))
    del child.scale
    return results, f(vec())


@case(whole=True)
def test_method_patched_on_class_and_instance(jit):
    class Op:
        def run(self, x):
            return x + 1

    op = Op()
    f = jit(lambda x: op.run(probe(x)))
    results = [f(vec())]
    Op.run = lambda self, x: x * 2
    results.append(f(vec()))
    op.run = lambda x: -x
    return results, f(vec())


@case(whole=True)
def test_function_code_replaced(jit):
    def helper(x):
        return x + 1

    f = jit(lambda x: helper(probe(x)))
    before = f(vec())
    helper.__code__ = (lambda x: x * 10).__code__
    return before, f(vec())


@case(whole=True)
def test_function_defaults_replaced(jit):
    def helper(x, scale=2, *, shift=0):
        return x * scale + shift

    f = jit(lambda x: helper(probe(x)))
    results = [f(vec())]
    helper.__defaults__ = (3,)
    results.append(f(vec()))
    helper.__kwdefaults__["shift"] = 7
    return results, f(vec())


@case(whole=True)
def test_library_function_patched(jit):
    layer = nn.GELU()
    f = jit(lambda x: layer(probe(x)))
    before, original = f(vec()), nn.functional.gelu
    nn.functional.gelu = lambda x, approximate: x * 100
    try:
        patched = f(vec())
    finally:
        nn.functional.gelu = original
    return before, patched, f(vec())


@case(whole=True)
def test_absent_attribute_and_key_appear(jit):
    options, table = types.SimpleNamespace(), {}
    f = jit(lambda x: probe(x) * getattr(options, "scale", 1) + table.get("shift", 0))
    results = [f(vec())]
    options.scale = 3
    results.append(f(vec()))
    table["shift"] = 10
    return results, f(vec())


@case(whole=True)
def test_environment_and_context_variables(jit):
    scale = contextvars.ContextVar("scale", default=1)
    f = jit(lambda x: probe(x) * scale.get() + int(os.environ.get("TESTS_SHIFT", "0")))
    results = [f(vec())]
    scale.set(3)
    results.append(f(vec()))
    os.environ["TESTS_SHIFT"] = "5"
    try:
        return results, f(vec())
    finally:
        del os.environ["TESTS_SHIFT"]


@case(whole=True)
def test_submodule_swapped_and_appended(jit):
    model = nn.Sequential(nn.Linear(3, 3), nn.ReLU())
    f = jit(lambda x: model(probe(x)))
    results = [f(vec())]
    model[1] = nn.Tanh()
    results.append(f(vec()))
    model.append(nn.Linear(3, 1))
    return results, f(vec())


@case(whole=True)
def test_hook_added_and_removed_later(jit):
    model = nn.Sequential(nn.Linear(3, 3))
    f = jit(lambda x: model(probe(x)))
    before = f(vec())
    handle = model[0].register_forward_hook(lambda module, args, output: output * 0 + 7)
    hooked = f(vec())
    handle.remove()
    return before, hooked, f(vec())


@case(whole=True)
def test_train_and_eval(jit):
    model = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.5))
    f = jit(lambda x: model(probe(x)))
    results = [f(vec())]
    model.eval()
    results.append(f(vec()))
    model[1].train()
    return results, f(vec())


@case(whole=True, compiles=1)
def test_parameter_values_replaced(jit):
    layer = nn.Linear(3, 2)
    f = jit(lambda x: layer(probe(x)))
    results = [f(vec())]
    layer.weight.data = torch.ones(2, 3)
    results.append(f(vec()))
    layer.bias = nn.Parameter(torch.tensor([5.0, 6.0]))
    return results, f(vec())


@case(whole=True)
def test_parameter_dtype_and_requires_grad(jit):
    layer = nn.Linear(3, 2)
    f = jit(lambda x: (layer(probe(x).to(layer.weight.dtype)), layer.weight.requires_grad))
    results = [f(vec())]
    layer.double()
    results.append(f(vec()))
    layer.requires_grad_(False)
    return results, f(vec())


@case(whole=True)
def test_dict_key_order(jit):
    f = jit(lambda d: torch.cat([probe(t) for t in d.values()]))
    g = jit(lambda **named: torch.cat([probe(t) for t in named.values()]))
    a, b = torch.zeros(2), torch.ones(2)
    return f({"a": a, "b": b}), f({"b": b, "a": a}), g(a=a, b=b), g(b=b, a=a)


@case(whole=True)
def test_sequence_length_and_type(jit):
    f = jit(lambda items: type(items)(probe(t) * len(items) for t in items))
    return f([vec()]), f([vec(), vec()]), f((vec(), vec()))
