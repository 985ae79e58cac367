"""`torch.autograd.Function`."""

import pytest
import torch
from every_backend import outcome, whole
from torch.autograd import Function
from torch.autograd.function import once_differentiable

import tracer
from differential import case, compare_scenario, probe


def leaf(*shape):
    return torch.randn(*shape or (3,), requires_grad=True)


def with_gradients(result, *leaves):
    outputs = [each for each in (result if isinstance(result, tuple) else [result]) if torch.is_tensor(each)]
    sum((index + 1) * each.square().sum() for index, each in enumerate(outputs) if each.requires_grad).backward()
    return result, [each.grad for each in leaves]


class Quantize(Function):
    @staticmethod
    def forward(ctx, x, step):
        ctx.save_for_backward(x)
        ctx.step = step
        levels = (x / step).round()
        ctx.mark_non_differentiable(levels)
        return levels * step, levels, "label", levels.long()

    @staticmethod
    def backward(ctx, grad, levels, label, whole_levels):
        return grad * (ctx.saved_tensors[0] > 0) * ctx.step + levels + whole_levels, label


class Reverse(Function):
    @staticmethod
    def forward(ctx, x, strength):
        ctx.strength = strength
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return -grad * ctx.strength, None


class Affine(Function):
    @staticmethod
    def forward(x, weight, bias=None, scale=2):
        product = x @ weight.t() * scale
        return product if bias is None else product + bias

    @staticmethod
    def setup_context(ctx, inputs, output):
        *tensors, ctx.scale = inputs
        ctx.save_for_backward(*tensors)

    @staticmethod
    def backward(ctx, grad):
        x, weight, bias = ctx.saved_tensors
        return (
            grad @ weight * ctx.scale if ctx.needs_input_grad[0] else None,
            grad.t() @ x * ctx.scale if ctx.needs_input_grad[1] else None,
            grad.sum(0) if bias is not None and ctx.needs_input_grad[2] else None,
            None,
        )


class Exp(Function):
    @staticmethod
    def forward(ctx, x):
        result = x.exp()
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0] * 3


exp = Exp.apply


@whole
def test_apply_under_another_name(jit):
    x = leaf()
    return with_gradients(jit(lambda x: exp(x))(x), x)


@whole
def test_several_outputs_and_attributes(jit):
    x = leaf()
    return with_gradients(jit(lambda x: Quantize.apply(x * 2, 0.7))(x), x)


@whole
def test_setup_context_with_defaults_and_needs_input_grad(jit):
    f = jit(lambda x, weight, bias: (Affine.apply(x, weight), Affine.apply(x, weight, bias, 3)))
    weight, bias, x = leaf(2, 3), leaf(2), leaf(4, 3)
    return with_gradients(f(x.detach(), weight, bias), weight, bias), with_gradients(f(x, weight.detach(), bias), x)


@whole(compiles=2)
def test_a_changing_number_on_ctx_is_an_input(jit):
    f = jit(lambda x, strength: Reverse.apply(x.sin(), strength) * 2)
    leaves = [leaf() for _ in range(4)]
    results = [f(x, 0.1 * index) for index, x in enumerate(leaves, 1)]
    return [with_gradients(result, x) for result, x in zip(results, leaves)]


@whole(compiles=2)
def test_symbolic_sizes_reach_the_backward_pass(jit):
    class Mean(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.shape = x.shape
            return x.mean(0)

        @staticmethod
        def backward(ctx, grad):
            return grad.expand(ctx.shape) / (ctx.shape[0] + 1)

    f = jit(lambda x: Mean.apply(x) * (len(x) + 1))
    return [with_gradients(f(x), x) for x in (leaf(2, 3), leaf(4, 3), leaf(5, 3))]


@whole
def test_an_argument_that_is_returned_becomes_a_view(jit):
    class Clip(Function):
        @staticmethod
        def forward(ctx, x):
            return x

        @staticmethod
        def backward(ctx, grad):
            return grad.clamp(-0.1, 0.1)

    @jit
    def f(x):
        y = Clip.apply(x)
        return y, y is x, x * 1

    x = leaf()
    with torch.no_grad():
        plain = f(x)
    return with_gradients(f(x), x), plain, f(x.detach())


@whole
def test_mark_dirty(jit):
    class Double(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(2)

        @staticmethod
        def backward(ctx, grad):
            return grad * 5

    @jit
    def f(x):
        y = x + 1
        return Double.apply(y) is y, y

    x = leaf()
    return with_gradients(f(x), x), f(x.detach())


class Pair(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.set_materialize_grads(False)
        return x * 2, x * 3

    @staticmethod
    def backward(ctx, first, second):
        if first is None:
            return second * 10
        return first if second is None else first + second


@whole
def test_gradients_that_are_not_materialized(jit):
    x = leaf()
    return [with_gradients(jit(lambda x: pick(Pair.apply(x)))(x), x) for pick in (min_, max_, sum)]


def min_(pair):
    return pair[0]


def max_(pair):
    return pair[1]


@whole
def test_backward_may_view_its_gradient(jit):
    class Flat(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.sizes = [*x.shape]
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            dense = grad if grad.is_contiguous() else grad.contiguous()
            return dense.view(-1).flip(0).view(ctx.sizes)

    x = leaf(2, 3)
    return with_gradients(jit(lambda x: Flat.apply(x).t() * torch.arange(2.0))(x), x)


@whole
def test_autocast_decorators(jit):
    class Product(Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cpu")
        def forward(ctx, a, b):
            ctx.save_for_backward(a, b)
            return a @ b

        @staticmethod
        @torch.amp.custom_bwd(device_type="cpu")
        def backward(ctx, grad):
            a, b = ctx.saved_tensors
            return grad @ b.t(), a.t() @ grad

    class Exact(Product):
        forward = staticmethod(
            torch.amp.custom_fwd(Product.forward.__wrapped__, device_type="cpu", cast_inputs=torch.float32)
        )

    @jit
    def f(a, b):
        with torch.autocast("cpu", torch.float16):
            return Product.apply(a, b), Exact.apply(a @ b, b)

    a, b = leaf(2, 2), leaf(2, 2)
    return with_gradients(f(a, b), a, b)


@whole
def test_backward_in_the_same_graph(jit):
    @jit
    def step(x, weight):
        loss = Exp.apply(Affine.apply(Reverse.apply(x, 0.5), weight, None, 0.1)).sum()
        loss.backward()
        return loss.detach()

    x, weight = leaf(4, 3), leaf(2, 3)
    return step(x, weight), step(x, weight), x, weight


@whole
def test_gradient_penalty_through_a_saved_output(jit):
    @jit
    def f(x):
        (slope,) = torch.autograd.grad(Exp.apply(x).sum(), x, create_graph=True)
        slope.square().sum().backward()

    x = leaf()
    return f(x), x


@case(whole=True)
def test_double_backward_outside(jit):
    class Cube(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(ctx, grad):
            with torch.no_grad():
                constant = ctx.saved_tensors[0].cos()
            return Exp.apply(grad * ctx.saved_tensors[0]) + constant * grad

    x = leaf()
    (slope,) = torch.autograd.grad(jit(lambda x: Cube.apply(probe(x)))(x).sum(), x, create_graph=True)
    return with_gradients(slope, x)


class Once(Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    @once_differentiable
    def backward(ctx, grad):
        return grad * 7


@whole
def test_once_differentiable(jit):
    x = leaf()
    return with_gradients(jit(lambda x: Once.apply(x))(x), x)


@case(whole=True)
def test_once_differentiable_refuses_a_second_time(jit):
    x = leaf()
    (slope,) = torch.autograd.grad(jit(lambda x: Once.apply(x).square())(x).sum(), x, create_graph=True)
    return slope.detach(), outcome(slope.sum().backward)


@whole
def test_backward_that_differentiates_for_itself(jit):
    class Recompute(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sin().exp()

        @staticmethod
        def backward(ctx, grad):
            x = ctx.saved_tensors[0].detach().requires_grad_()
            with torch.enable_grad():
                y = x.sin().exp()
            return torch.autograd.grad(y, x, grad)

    x = leaf()
    return with_gradients(jit(lambda x: Recompute.apply(x * 2))(x), x)


@whole
def test_effects_in_forward_are_kept(jit):
    log = []

    class Logged(Function):
        @staticmethod
        def forward(ctx, x, notes):
            notes.append(x.sum())
            print("forward", torch.is_grad_enabled())
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return grad, None

    x = leaf()
    return with_gradients(jit(lambda x: Logged.apply(x, log))(x), x), log


SCALE = 1.0


def scaled(grad):
    return grad * SCALE


@pytest.mark.parametrize("place", ["global", "class", "cell", "object"])
def test_state_that_changes_before_the_backward_pass(place):
    def scenario(jit):
        global SCALE
        SCALE, cell, settings = 1.0, 1.0, {"scale": 1.0}

        class Scale(Function):
            factor = 1.0

            @staticmethod
            def forward(ctx, x, options):
                ctx.options = options
                return x * Scale.factor * cell * SCALE

        readers = {
            "global": lambda ctx, grad: (scaled(grad), None),
            "class": lambda ctx, grad: (grad * Scale.factor, None),
            "cell": lambda ctx, grad: (grad * cell, None),
            "object": lambda ctx, grad: (grad * ctx.options["scale"], None),
        }
        Scale.backward = staticmethod(readers[place])
        x = leaf()
        result = jit(lambda x: probe(Scale.apply(probe(x), settings if place == "object" else None)))(x)
        SCALE = Scale.factor = cell = settings["scale"] = 4.0
        return with_gradients(result, x)

    capture = compare_scenario(scenario)
    assert capture.breaks == ["custom-function"] and not capture.probes_outside_graphs


@case(breaks=["custom-function"])
def test_backward_with_effects_or_a_branch_on_values(jit):
    class Prints(Once):
        @staticmethod
        def backward(ctx, grad):
            print("backward")
            return grad

    class Branches(Once):
        @staticmethod
        def backward(ctx, grad):
            return grad if grad.sum() > 0 else -grad

    class Fails(Once):
        @staticmethod
        def backward(ctx, grad):
            raise NotImplementedError("no way back")

    x = leaf()
    result = jit(lambda x: probe(Branches.apply(Prints.apply(probe(x)))))(x)
    print("between")
    return with_gradients(result, x), outcome(with_gradients, jit(lambda x: Fails.apply(x))(x))


@case(whole=True)
def test_a_saved_tensor_that_is_changed_later_is_noticed(jit):
    result = jit(lambda x: Exp.apply(x))(leaf())
    with torch.no_grad():
        result.add_(1)
    return "modified by an inplace operation" in str(outcome(result.sum().backward))


@case(breaks=["explicit"])
def test_a_break_in_forward(jit):
    class Broken(Once):
        @staticmethod
        def forward(ctx, x):
            x = probe(x)
            tracer.graph_break()
            return probe(x) * 2

    x = leaf()
    return with_gradients(jit(lambda x: probe(Broken.apply(x)))(x), x)
