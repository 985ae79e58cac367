"""Programs that differ in one way between two processes. As a script, this runs them all and prints what happened.

Each takes whether it is changed and a stack for undoing that, and gives a callable of one tensor.
"""

import contextlib
import dataclasses
import io
import json
import logging
import math
import os
import sys
import types
from unittest import mock

import quick_inductor
import torch
from torch import nn

import tracer

PROGRAMS = {}
SHIFT = 1


def program(build):
    PROGRAMS[build.__name__] = build


def patch(changed, undo, owner, name, value):
    if changed:
        undo.enter_context(mock.patch.object(owner, name, value, create=True))


def defined(source):
    """Both versions have the same file name, as after an edit."""
    namespace = {"tracer": tracer}
    exec(compile(source, "library.py", "exec"), namespace)
    return namespace["f"]


class Base:
    def scale(self, x):
        return x * 2


class Derived(Base):
    pass


@dataclasses.dataclass
class Config:
    gain: float = 2.0


@program
def own_code(changed, undo):
    return defined(f"def f(x):\n    return x * {3 if changed else 2}")


@program
def callees_code(changed, undo):
    return defined(f"def f(x):\n    return g(x)\ndef g(x):\n    return x * {3 if changed else 2}")


@program
def code_after_a_break_in_a_callee(changed, undo):
    return defined(f"def f(x):\n    return g(x)\ndef g(x):\n    tracer.graph_break()\n    return x * {2 + changed}")


@program
def code_of_a_nested_function_that_outlives_a_break(changed, undo):
    inner = f"    h = lambda: x * {2 + changed}\n    tracer.graph_break()\n    return h()"
    return defined(f"def f(x):\n    return g(x)\ndef g(x):\n{inner}")


@program
def code_of_a_generator_that_outlives_a_break(changed, undo):
    outer = "def f(x):\n    steps = g(x)\n    next(steps)\n    tracer.graph_break()\n    return next(steps)"
    return defined(f"{outer}\ndef g(x):\n    yield x\n    yield x * {2 + changed}")


@program
def a_global(changed, undo):
    patch(changed, undo, sys.modules[__name__], "SHIFT", 2)
    return lambda x: x + SHIFT


@program
def the_type_of_a_number(changed, undo):
    factor = 2.0 if changed else 2
    return lambda x: x.long() * factor


@program
def the_sign_of_zero(changed, undo):
    zero = -0.0 if changed else 0.0
    return lambda x: x * math.copysign(1, zero)


@program
def a_shadowed_builtin(changed, undo):
    patch(changed, undo, sys.modules[__name__], "max", min)
    return lambda x: x * max(2, 3)


@program
def a_default_argument(changed, undo):
    def scale(x, factor=3 if changed else 2):
        return x * factor

    return lambda x: scale(x)


@program
def a_field(changed, undo):
    config = Config(3.0) if changed else Config()
    return lambda x: x * config.gain


@program
def an_attribute_that_appears(changed, undo):
    options = types.SimpleNamespace(**({"gain": 3} if changed else {}))
    return lambda x: x * getattr(options, "gain", 2)


@program
def an_override_in_a_subclass(changed, undo):
    patch(changed, undo, Derived, "scale", lambda self, x: x * 3)
    return lambda x: Derived().scale(x)


@program
def the_order_of_a_dict(changed, undo):
    steps = {"b": 3, "a": 2} if changed else {"a": 2, "b": 3}
    return lambda x: torch.stack([x * step for step in steps.values()])


@program
def the_length_of_a_list(changed, undo):
    terms = [torch.ones(4)] * (2 + changed)
    return lambda x: sum(terms, x)


@program
def an_environment_variable(changed, undo):
    undo.enter_context(mock.patch.dict(os.environ, {"GAIN_UNDER_TEST": "3"} if changed else {}))
    return lambda x: x * int(os.environ.get("GAIN_UNDER_TEST", "2"))


@program
def a_function_of_torch_that_is_another(changed, undo):
    patch(changed, undo, torch, "sinh", torch.cosh)
    return lambda x: torch.sinh(x)


@program
def a_function_of_math_that_is_another(changed, undo):
    patch(changed, undo, math, "asinh", math.acosh)
    return lambda x: x * math.asinh(2)


@program
def a_wrapped_function_of_torch(changed, undo):
    softsign = nn.functional.softsign
    patch(changed, undo, nn.functional, "softsign", lambda x: softsign(x) + 1)
    return nn.Softsign()


@program
def a_patched_method_of_tensors(changed, undo):
    patch(changed, undo, torch.Tensor, "erf", torch.Tensor.erfc)
    return lambda x: x.erf()


@program
def a_layer(changed, undo):
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh() if changed else nn.ReLU())


@program
def the_size_of_a_weight(changed, undo):
    layer = nn.Linear(4, 3 if changed else 2)
    return lambda x: layer(x) / layer.weight.shape[0]


@program
def a_hook(changed, undo):
    layer = nn.Softplus()
    if changed:
        layer.register_forward_hook(lambda module, args, output: output + 1)
    return layer


@program
def a_hook_on_all_modules(changed, undo):
    if changed:
        undo.enter_context(nn.modules.module.register_module_forward_hook(lambda module, args, output: output + 1))
    return nn.Softshrink()


@program
def training_mode(changed, undo):
    return nn.Dropout(1.0).train(changed)


@program
def tensors_that_are_one(changed, undo):
    first = torch.zeros(4)
    second = first if changed else torch.zeros(4)
    return lambda x: first.copy_(x) * 2 if first is second else second + first.copy_(x)


@program
def a_dtype_and_strides(changed, undo):
    other = torch.ones(4, 4, dtype=torch.float64).T if changed else torch.ones(4, 4)
    return lambda x: x * other.element_size() * other.stride(0)


@program
def grad_mode(changed, undo):
    undo.enter_context(torch.set_grad_enabled(not changed))
    return lambda x: x * (2 if torch.is_grad_enabled() else 3)


@program
def autocast(changed, undo):
    undo.enter_context(torch.autocast("cpu", enabled=changed))
    return lambda x: x * (x[None] @ x[:, None]).element_size()


@program
def the_level_of_a_logger(changed, undo):
    log = logging.Logger("cache", logging.INFO if changed else logging.ERROR)
    log.addHandler(handler := logging.Handler())
    handler.emit = lambda record: print(record.getMessage())
    return lambda x: (log.info("seen"), x + 1)[1]


@program
def the_hash_of_a_string(changed, undo):
    """Only the changed process has another hash seed."""
    return lambda x: x * (hash("text") % 1000)


@program
def the_order_of_a_set_of_strings(changed, undo):
    names = ["a", "bb", "ccc", "dddd", "eeeee", "ffffff"]
    return lambda x: torch.stack([x * len(name) for name in set(names)])


@program
def the_order_of_a_constant_set(changed, undo):
    return lambda x: torch.stack([x * len(name) for name in {"a", "bb", "ccc", "dddd", "eeeee", "ffffff"}])


def observe(function):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        result = function(torch.arange(4.0))
    return str(result.dtype), result.tolist(), printed.getvalue()


def main(changed):
    quick_inductor.install()
    report = {}
    for name, build in PROGRAMS.items():
        tracer.reset()
        torch.manual_seed(0)
        with contextlib.ExitStack() as undo:
            function = build(changed, undo)
            actual, outcomes = quick_inductor.outcomes(observe, tracer.trace(function))
            report[name] = {"actual": actual, "expected": observe(function), "outcomes": outcomes}
    print(json.dumps({"programs": report, "traced": "tracer.interpreter" in sys.modules}))


if __name__ == "__main__":
    main(sys.argv[1] == "changed")
