"""The surface of torch.Tensor: metadata, conversion, mutation, autograd, subclasses and transforms."""

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint

from differential import case, probe


def vec():
    return torch.tensor([1.0, -2.0, 3.0])


def grid():
    return torch.arange(6.0).reshape(2, 3)


@torch.library.custom_op("tests::accumulate", mutates_args=["total"])
def accumulate(total: torch.Tensor, x: torch.Tensor, times: int) -> None:
    total.add_(x, alpha=times)


@case(whole=True)
def test_metadata_attributes(jit):
    @jit
    def f(x):
        y = probe(x)
        kind = (
            y.dtype,
            y.device,
            y.device.type,
            y.layout,
            y.is_cuda,
            y.is_meta,
            y.is_sparse,
            y.is_quantized,
            y.is_nested,
        )
        return y.T, y.mT, y.shape, y.ndim, y.requires_grad, y.itemsize, y.nbytes, kind

    return f(grid())


@case(whole=True)
def test_metadata_methods(jit):
    @jit
    def f(x):
        y = probe(x).t()[1:]
        sizes = y.size(), y.size(-1), y.size(dim=0), y.dim(), y.numel(), y.nelement(), len(y), y.shape[1:].numel()
        layout = y.stride(), y.stride(0), y.storage_offset(), y.is_contiguous()
        return y, sizes, layout, y.element_size(), y.is_floating_point(), y.is_complex(), y.get_device()

    return f(grid())


@case(whole=True)
def test_memory_formats(jit):
    @jit
    def f(x):
        y = probe(x).contiguous(memory_format=torch.channels_last)
        return y, y.is_contiguous(), y.is_contiguous(memory_format=torch.channels_last), (y + 1).stride()

    y, *facts = f(torch.randn(2, 3, 4, 5))
    return y, y.stride(), facts


@case(whole=True)
def test_type_and_conversions(jit):
    @jit
    def f(x):
        y = probe(x)
        converted = y.type(torch.int32), y.type("torch.DoubleTensor"), y.type_as(x.half()), y.to("cpu", torch.bool)
        return y.type(), converted, isinstance(y, torch.FloatTensor), y.float() is y, torch.finfo(y.dtype).eps

    return f(vec())


@case(whole=True)
def test_constructors(jit):
    @jit
    def f(x):
        y = probe(x)
        new = y.new_zeros(2), y.new_full((1,), 7), y.new_tensor([1, 2]), y.new([3, 4]), y.new(2, 3).shape
        return new, torch.tensor([y[0], y[2]]), torch.as_tensor([[1, 2]]), torch.LongTensor([5])

    return f(vec())


@case(whole=True)
def test_unpack_and_iterate(jit):
    @jit
    def f(x):
        top, bottom = probe(x)
        first, *rest = top
        return first, rest, [i * value for i, value in enumerate(bottom)], list(reversed(x)), sum(x)

    return f(grid())


@case(whole=True)
def test_structured_return_types(jit):
    @jit
    def f(x):
        best = probe(x).max(dim=1)
        values, indices = x.sort(descending=True)
        return best, best.indices, values, indices, torch.topk(x, 2)[0], x.chunk(2, dim=1)

    return f(grid())


@case(whole=True, compiles=1)
def test_item_and_tolist_flow_onward(jit):
    @jit
    def f(x):
        peak = probe(x).max().item()
        return probe(x) / peak, peak, x.long().tolist(), x.tolist(), int(x[0]), float(x[1])

    return f(vec()), f(vec() * 2), f(vec() + 4)


@case(whole=True)
def test_indexing(jit):
    f = jit(lambda x, i: (probe(x)[..., None, ::2], x[i], x[[1, 0], [0, 2]], x[:, i[0]], x[-1, 1:], x[True]))
    return f(grid(), torch.tensor([1, 0]))


@case(whole=True)
def test_setitem(jit):
    @jit
    def f(x):
        y = probe(x)
        y[0] = 9
        y[:, 1] += x[:, 2]
        y[y > 8] = -1
        y[torch.tensor([1]), [0]] = x.sum()
        return y

    return f(grid())


@case(whole=True)
def test_contains(jit):
    f = jit(lambda x: (probe(x), 3 in x, 7.5 in x, x[0] in x))
    return f(vec()), f(vec() * 2.5)


@case(whole=True)
def test_operators_and_type_promotion(jit):
    @jit
    def f(n):
        n = probe(n)
        return 2**n, 7 // n, -7 % n, 1 - n, n / 2, n * 0.5, ~n, +n, abs(-n), 1 << n, 3 >= n, (n > 1) ^ True, n == None

    return f(torch.tensor([1, 2, 3], dtype=torch.int16))


@case(whole=True)
def test_in_place_metadata_change_of_an_intermediate(jit):
    @jit
    def f(x):
        y = alias = probe(x)
        y.unsqueeze_(0).transpose_(1, 2)
        seen = alias.shape, alias.stride(), alias.is_contiguous()
        y.as_strided_((2, 2), (1, 2))
        return alias, seen, alias.shape

    return f(grid())


@case(breaks=["tensor-state"])
def test_in_place_metadata_change_of_an_argument(jit):
    @jit
    def f(x):
        before = probe(x)
        x.unsqueeze_(0)
        return before, probe(x) * x.ndim

    x = vec()
    return f(x), f(x), x


@case(breaks=["tensor-state"])
def test_resize_set_and_out(jit):
    @jit
    def f(x, out, target):
        torch.add(probe(x), 1, out=out)
        target.set_(out)
        y = probe(x).resize_(2)
        return probe(out) * len(out), probe(target), y.shape

    out, target = torch.empty(0), torch.zeros(5)
    return f(vec(), out, target), out, target, target.data_ptr() == out.data_ptr()


@case(breaks=["tensor-state"])
def test_data_bypasses_autograd(jit):
    @jit
    def f(weight, x):
        weight.data.mul_(2)
        first = probe(weight) * x
        weight.data = weight.data + 1
        return first, probe(weight), weight.data.requires_grad

    weight = vec().requires_grad_()
    return f(weight, vec()), weight, weight._version, weight.is_leaf


@case(whole=True)
def test_grad_attribute(jit):
    @jit
    def f(p):
        p.grad = probe(p).detach() if p.grad is None else p.grad * 2
        return p.grad + 1

    p = vec().requires_grad_()
    return f(p), f(p), p.grad


@case(whole=True)
def test_version_counter_and_grad_fn(jit):
    @jit
    def f(x):
        y = probe(x) * 2
        before = y._version
        y.add_(1)
        return (
            probe(y),
            y._version - before,
            x.grad_fn is None,
            y.grad_fn is None,
            x.is_leaf,
            y.is_leaf,
            y[0]._base is y,
        )

    return f(vec().requires_grad_()), f(vec())


@case(breaks=["tensor-state"])
def test_requires_grad_set_inside(jit):
    @jit
    def f(x):
        leaf = probe(x).detach().requires_grad_()
        return leaf, probe(leaf).square().sum()

    leaf, loss = f(vec())
    loss.backward()
    return leaf.grad


@case(breaks=["tensor-state"])
def test_hooks_on_argument_and_intermediate(jit):
    seen = []

    @jit
    def f(x):
        x.register_hook(lambda grad: grad * 10)
        y = probe(x) * 2
        y.register_hook(lambda grad: seen.append(grad.clone()))
        y.register_hook(lambda grad: grad * 0).remove()
        return probe(y).square().sum()

    x = vec().requires_grad_()
    loss = f(x)
    early = len(seen)
    loss.backward()
    return early, seen, x.grad


@case(breaks=["tensor-state"])
def test_post_accumulate_grad_hook(jit):
    def descend(p):
        p.data.sub_(p.grad)
        p.grad = None

    @jit
    def f(p):
        p.register_post_accumulate_grad_hook(descend)
        return probe(p).square().sum()

    p = vec().requires_grad_()
    f(p).backward()
    return p, p.grad


@case(whole=True)
def test_backward_inside(jit):
    @jit
    def f(weight, x):
        loss = (probe(weight) * x).square().sum()
        loss.backward()
        return loss.detach(), probe(weight.grad)

    weight = vec().requires_grad_()
    return f(weight, vec()), f(weight, vec() + 1), weight.grad


@case(whole=True)
def test_gradient_penalty(jit):
    @jit
    def f(x):
        (slope,) = torch.autograd.grad((probe(x) ** 3).sum(), x, create_graph=True)
        return probe(slope).square().sum()

    x = vec().requires_grad_()
    f(x).backward()
    return x.grad


@case(whole=True)
def test_autograd_function(jit):
    class Quantize(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, step):
            ctx.save_for_backward(x)
            ctx.step = step
            levels = (x / step).round()
            ctx.mark_non_differentiable(levels)
            return levels * step, levels

        @staticmethod
        def backward(ctx, grad, _):
            return grad * (ctx.saved_tensors[0] > 0) * ctx.step, None

    x = vec().requires_grad_()
    y, levels = jit(lambda x: Quantize.apply(probe(x), 0.7))(x)
    y.sum().backward()
    return y, levels, x.grad


@case(breaks=["custom-function"])
def test_autograd_function_with_effects_in_backward(jit):
    log = []

    class Reverse(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            log.append("forward")
            return x.view_as(x)

        @staticmethod
        def backward(ctx, grad):
            log.append("backward")
            return -grad

    x = vec().requires_grad_()
    loss = jit(lambda x: probe(Reverse.apply(probe(x))).sum())(x)
    log.append("between")
    loss.backward()
    return log, x.grad


@case(whole=True)
def test_checkpoint_with_dropout(jit):
    def block(x):
        return torch.dropout(x.sin(), 0.5, True) * x

    x = torch.randn(16, requires_grad=True)
    y = jit(lambda x: checkpoint(block, probe(x), use_reentrant=False))(x)
    y.sum().backward()
    return y, x.grad, torch.rand(1)


@case(whole=True)
def test_numpy_round_trip_shares_memory(jit):
    @jit
    def f(x):
        y = probe(x)
        array = y.numpy()
        array[0] = 50
        return probe(y), probe(torch.from_numpy(np.cumsum(array))), array

    return f(vec())


@case(whole=True)
def test_numpy_arguments_and_scalars(jit):
    @jit
    def f(x, array):
        array *= 2
        return probe(x) * np.sqrt(4.0) + int(np.prod(x.shape)), array.mean(), array[0], array / 2

    array = np.arange(3, dtype=np.int32)
    return f(vec(), array), array


@case(whole=True)
def test_subclass_with_torch_function(jit):
    class Saturating(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            result = super().__torch_function__(func, types, args, kwargs or {})
            return result.clamp(max=2) if func is torch.exp else result

    f = jit(lambda x, plain: (torch.exp(x) + probe(plain), probe(plain)))
    result, plain = f(vec().as_subclass(Saturating), vec())
    return type(result).__name__, result.tolist(), plain, f(vec(), vec())


@case(whole=True)
def test_as_subclass_and_python_attributes(jit):
    class Image(torch.Tensor):
        def brightness(self):
            return self.mean()

    @jit
    def f(x):
        y = probe(x) * x.gain
        y.origin = "camera"
        return y, (y.as_subclass(Image) + 1).brightness()

    x = vec()
    x.gain = 3
    y, brightness = f(x)
    return y, y.origin, type(brightness).__name__, brightness.item()


@case(whole=True)
def test_torch_function_mode_around_the_call(jit):
    class SineIsCosine(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return (torch.cos if func is torch.sin else func)(*args, **(kwargs or {}))

    f = jit(lambda x: torch.sin(x) + 1)
    before = f(vec())
    with SineIsCosine():
        inside = f(vec())
    return before, inside, f(vec())


@case(whole=True)
def test_storage_and_data_ptr(jit):
    @jit
    def f(x):
        y = probe(x)
        same = y.data_ptr() == y.view(-1).data_ptr(), y.data_ptr() == x.data_ptr()
        return probe(y), same, y[1].data_ptr() - y.data_ptr(), x[0].untyped_storage().size()

    return f(grid())


@case(whole=True)
def test_vmap_of_grad(jit):
    def loss(weight, row):
        return (weight * row).sum().sin()

    f = jit(lambda weight, rows: torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0))(weight, probe(rows)))
    return f(vec(), grid())


@case(whole=True, compiles=1)
def test_torch_cond(jit):
    f = jit(lambda x: torch.cond(x.sum() > 0, lambda t: t.sin(), lambda t: t * 2, (probe(x),)))
    return f(vec()), f(-vec())


@case(whole=True)
def test_custom_and_aten_operators(jit):
    @jit
    def f(total, x):
        accumulate(total, probe(x), 2)
        return torch.ops.aten.mul.Tensor(total, x), torch.ops.aten.sum(total)

    total = torch.zeros(3)
    return f(total, vec()), f(total, vec()), total


@case(breaks=["unsupported-tensor"])
def test_sparse_between_dense_work(jit):
    f = jit(lambda adjacency, x: probe(torch.sparse.mm(adjacency, probe(x) + 1)) * adjacency.is_sparse)
    return f(torch.eye(2).to_sparse(), grid()), f(torch.ones(2, 2).to_sparse(), grid())


@case(whole=True)
def test_complex_tensors(jit):
    @jit
    def f(x):
        z = torch.fft.fft(probe(x)) * 1j
        return z.real, z.conj().imag, torch.view_as_real(z), z.conj().is_conj()

    return f(vec())
