"""Tensor subclasses and torch function modes."""

import torch
import torch.nn.functional as F
from every_backend import outcome, whole
from torch import nn
from torch.overrides import TorchFunctionMode

import tracer
from differential import case, probe

LOG = []


def taken_log():
    entries = LOG.copy()
    LOG.clear()
    return entries


class Image(torch.Tensor):
    def brightness(self):
        return self.mean()


class Mask(Image):
    pass


class Logged(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        LOG.append((func.__name__, [kind.__name__ for kind in types], len(args), sorted(kwargs or ())))
        return super().__torch_function__(func, types, args, kwargs)


class Logging(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        LOG.append(func.__name__)
        return func(*args, **(kwargs or {}))


class Shifted(TorchFunctionMode):
    def __init__(self, shift):
        self.shift = shift

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        return result * 2 + self.shift if func is torch.sin else result


def varied(x):
    y = F.relu(torch.cat([x, 1 - x], dim=0) * 2) / x.shape[0]
    y += -(y[0] ** 2)
    y[1] = len(y)
    return y.T @ y > 1, y.max(0), y.split(1), F.layer_norm(y, (2,)).sum().item(), torch.ops.aten.sin(y)


def described(*tensors):
    return [(type(each).__name__, torch.Tensor.as_subclass(each, torch.Tensor)) for each in tensors]


@whole
def test_the_default_handler_keeps_the_class(jit):
    return jit(varied)(torch.randn(2, 2).as_subclass(Image))


@whole
def test_a_subclass_sees_what_it_sees_in_eager_mode(jit):
    jit(varied)(torch.randn(2, 2).as_subclass(Logged))
    return taken_log()


@whole
def test_a_mode_around_the_call_sees_what_it_sees_in_eager_mode(jit):
    f, x = jit(lambda x: torch.no_grad()(varied)(x)), torch.randn(2, 2)
    with Logging():
        inside = f(x)
    return inside, taken_log(), f(x), taken_log()


@whole
def test_the_most_derived_class_wins(jit):
    @jit
    def f(x):
        image, mask = x.as_subclass(Image), Mask(x)
        return described(image + mask, x * image, torch.stack([x, mask]), image.brightness(), Image([1, 2]))

    return f(torch.randn(2))


@whole
def test_training_through_a_subclass(jit):
    layer = nn.Linear(2, 2)

    @jit
    def step(x):
        loss = layer(x).square().sum()
        loss.backward()
        return loss.detach()

    x = torch.randn(3, 2).as_subclass(Image)
    loss = step(x)
    jit(lambda x: layer(x).sum())(x).backward()
    return loss, layer


@whole
def test_attributes_travel_with_a_subclass(jit):
    class Tagged(torch.Tensor):
        def __new__(cls, data, unit):
            tensor = torch.Tensor._make_subclass(cls, data)
            tensor.unit = unit
            return tensor

        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            with torch._C.DisableTorchFunctionSubclass():
                result = func(*args, **(kwargs or {}))
                if func in (torch.Tensor.shape.__get__, torch.Tensor.add) or not isinstance(result, torch.Tensor):
                    return result
                return cls(result, "*".join(arg.unit for arg in args if isinstance(arg, cls)))

    f = jit(lambda x: (x * Tagged(torch.ones(x.shape), "s"), x + 1))
    product, total = f(Tagged(torch.randn(2), "m"))
    return described(product, total), product.unit


@whole
def test_an_object_that_is_no_tensor(jit):
    class Diagonal:
        handled = {torch.mean: lambda matrix: matrix.values.mean() / 2, F.linear: lambda x, matrix: x * matrix.values}

        def __init__(self, values):
            self.values = values

        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return cls.handled[func](*args) if func in cls.handled else NotImplemented

        def __radd__(self, other):
            return other + self.values * 10

    return jit(lambda x: (torch.mean(Diagonal(x)), F.linear(x, Diagonal(x)), x + Diagonal(x)))(torch.randn(2))


@case(breaks=[])
def test_handlers_that_all_decline(jit):
    class Other(torch.Tensor):
        pass

    image, other = torch.ones(2).as_subclass(Image), torch.ones(2).as_subclass(Other)
    return [outcome(jit(f), image, other) for f in (lambda a, b: torch.add(a, b), lambda a, b: a + b)]


@whole
def test_parameter_subclasses(jit):
    class Scaled(nn.Parameter):
        def effective(self):
            return self * self.scale

    weight = Scaled(torch.randn(2))
    weight.scale = 3
    result, made = jit(lambda x: (weight.effective() * x, nn.Parameter(x * 2)))(torch.randn(2))
    (result * made).sum().backward()
    return result, made, made.is_leaf, weight.grad


@whole
def test_assigning_grad_is_seen_once(jit):
    x = torch.ones(2).as_subclass(Logged)
    jit(lambda x: setattr(x, "grad", torch.ones(2) * 2))(x)
    return taken_log()


@whole(compiles=2)
def test_modes_inside_and_outside_nest(jit):
    @jit
    def f(x):
        with Shifted(1):
            inner = torch.sin(x)
        return inner, torch.sin(x)

    results = []
    for shift in (2, 3, 4):
        with Shifted(shift):
            results.append(f(torch.ones(2)))
    return results


@case(breaks=["explicit"])
def test_breaks_under_a_mode_and_inside_a_handler(jit):
    class Breaking(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is torch.cos:
                with torch._C.DisableTorchFunctionSubclass():
                    tracer.graph_break()
                    return torch.sin(*args)
            return func(*args, **(kwargs or {}))

    @jit
    def f(x):
        with Shifted(1), Breaking():
            y = torch.sin(probe(x))
            tracer.graph_break()
            z = torch.cos(probe(y).as_subclass(Image))
        return y, z, torch.sin(z), torch._C._len_torch_function_stack()

    return f(torch.ones(2)), torch._C._len_torch_function_stack(), torch._C._is_torch_function_enabled()


@whole
def test_the_default_device(jit):
    @jit
    def f(x):
        with torch.device("meta"):
            inner = torch.ones(2).device, F.relu(x * torch.tensor(2, device="cpu")), torch.get_default_device()
        return inner, torch.zeros(2).device

    x = torch.ones(2)
    results = [f(x)]
    torch.set_default_device("meta")
    try:
        results.append(f(x))
    finally:
        torch.set_default_device(None)
    return results, f(x)


@case(whole=True)
def test_the_default_device_is_set_inside(jit):
    @jit
    def f(x):
        torch.set_default_device("meta")
        return probe(x), torch.ones(2).device

    try:
        return f(torch.ones(2)), torch.ones(2).device
    finally:
        torch.set_default_device(None)


@case(breaks=["unsupported-tensor"])
def test_a_wrapper_subclass_is_a_break(jit):
    class Doubled(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl

        def __new__(cls, inner):
            wrapper = torch.Tensor._make_wrapper_subclass(cls, inner.shape)
            wrapper.inner = inner
            return wrapper

        @classmethod
        def __torch_dispatch__(cls, func, types, args, kwargs):
            return func(*(arg.inner * 2 if isinstance(arg, cls) else arg for arg in args), **kwargs)

    return jit(lambda x, wrapper: probe(probe(x) + wrapper))(torch.ones(2), Doubled(torch.ones(2)))


@whole
def test_a_mode_does_not_reach_into_a_custom_backward_pass(jit):
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return torch.sin(x)

        @staticmethod
        def backward(ctx, grad):
            return torch.sin(grad)

    x = torch.randn(2, requires_grad=True)
    with Shifted(1):
        result = jit(lambda x: Sine.apply(x))(x)
        result.sum().backward()
    return result, x


@whole
def test_a_subclass_keeps_its_history_where_the_caller_has_grad_mode_off(jit):
    x = torch.randn(2, requires_grad=True)
    with torch.no_grad():
        result = jit(torch.enable_grad()(lambda x: x.as_subclass(Image) * 2))(x)
    result.sum().backward()
    return x
