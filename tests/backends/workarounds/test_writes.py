"""Writes and views that AOTAutograd or Inductor get wrong when they are left to themselves."""

import pytest
import torch

import tracer
from differential import compare_scenario
from tracer.ir.aliasing import storage_id

pytestmark = pytest.mark.parametrize("backend", ["inductor", "aot_eager"])
ORDER = torch.tensor([2, 0, 3, 1])


def mask_after_scatter(x, y, w):
    z = x.index_add(1, ORDER, x)
    z[torch.eye(4, dtype=torch.bool)] = 0
    return z


def mask_after_slices(x, y, w):
    z = x + 1
    torch.add(torch.cat([z[:1], z[1:]]), z @ z, out=y)
    z[torch.eye(4, dtype=torch.bool)] = 0
    return z


def swap(x, y, w):
    spare = x.t().clone()
    x.copy_(y)
    y.copy_(spare)
    return ()


def permute_in_place(x, y, w):
    z = y + 1
    x[ORDER] = x.clone()
    z[ORDER] = z.clone()
    y.t().copy_(y.roll(1, 1))
    return z


def permute_between_writes(x, y, w):
    x[torch.eye(4, dtype=torch.bool)] = 4
    x[:, 1:] += x.gather(1, ORDER.flip(0).expand(4, 4))[:, :-1]
    y[ORDER[:1]] = 0.0
    y.copy_(y.flip(0))
    return ()


def return_a_view_of_a_piece_of_cat(x, y, w):
    z = x + 1
    return z[None][0], torch.cat([z, z.clone()], 1).softmax(1)


def write_to_a_piece_of_cat(x, y, w):
    z = x + 1
    z[ORDER] = torch.stack([y + 1, z]).sum(0)
    return z


def stack_a_written_input(x, y, w):
    x.scatter_(0, ORDER[None], y[:1])
    total = torch.stack([x, x + 1]).sum(0).cumsum(0)
    return torch.stack([total, total.sin()]).cumsum(1)


def write_to_a_clone_of_a_written_input(x, y, w):
    old, new = x.clone(), y.index_put((ORDER[:2],), x[0])
    x.add_(1)
    y.copy_(new)
    old[ORDER[:2]] = 0.0
    return old, new


def return_a_clone_of_a_written_input(x, y, w):
    x[torch.eye(4, dtype=torch.bool)] = 1
    y.copy_(new := y.index_put((ORDER[:2],), x[0]))
    return x.clone().t(), new.t(), x[1:]


def keep_strides(x, y, w):
    first, second, third = x + 1, x.t() * 2, y.t() * 2
    first.t().tril_()
    second.cumsum_(0)
    torch.add(x, y, out=third)
    return first, second, third


def fill_a_diagonal_of_a_view(x, y, w):
    z = x + 1
    z[None][0].t().fill_diagonal_(7)
    x[:2].fill_diagonal_(7)
    return z


def transpose_in_place(x, y, w):
    z = (x * w).t_()
    return z, z.mT


def overwrite_what_was_cloned(x, y, w):
    z = x.clone() * w + (y + 1) * w
    x.mul_(2)
    y.add_(w)
    return z


def detach(x, y, w):
    z = x + 1
    return z, z.detach()


def write_after_a_break_without_grad(x, y, w):
    z = x * w
    with torch.no_grad():
        tracer.graph_break()
    z += w * w
    return z, w[0]


def write_to_a_view_after_a_break(x, y, w):
    z, transposed = x + 1, (y + 1).t()
    row, column = z[0], transposed[0]
    tracer.graph_break()
    row.add_(w[0])
    tracer.graph_break()
    column.mul_(w[1])
    return z, transposed


def write_with_grad_after_a_view_without(x, y, w):
    with torch.no_grad():
        x[1:].add_(1)
    x.addcmul_(w, y)
    return (x * w).sin().cos()


def write_through_windows(x, y, w):
    z = x + 1
    z.unfold(0, 3, 3).zero_()
    return z * 2


WHOLE = [
    mask_after_scatter,
    mask_after_slices,
    swap,
    permute_in_place,
    permute_between_writes,
    return_a_view_of_a_piece_of_cat,
    write_to_a_piece_of_cat,
    stack_a_written_input,
    write_to_a_clone_of_a_written_input,
    return_a_clone_of_a_written_input,
    keep_strides,
    fill_a_diagonal_of_a_view,
    transpose_in_place,
    overwrite_what_was_cloned,
    detach,
    write_with_grad_after_a_view_without,
]


@pytest.mark.parametrize(
    "program", [*WHOLE, write_after_a_break_without_grad, write_to_a_view_after_a_break, write_through_windows]
)
def test_values_layouts_and_gradients(program, backend):
    def scenario(jit):
        inputs = torch.randn(4, 4), torch.randn(4, 4), torch.randn(4, 4, requires_grad=True)
        results = jit(program)(*inputs)
        tensors = [*inputs, *(results if type(results) is tuple else [results])]
        sum(tensor.square().sum() for tensor in tensors).backward()
        relations = [(one is other, storage_id(one) == storage_id(other)) for one in tensors for other in tensors]
        return tensors, [tensor.stride() for tensor in tensors], relations

    capture = compare_scenario(scenario, backend=backend)
    assert not capture.fallbacks and bool(capture.breaks) == (program not in WHOLE)


def test_a_backward_through_a_written_input_runs_between_compiled_graphs(backend):
    def step(x, w):
        x += w
        x.square().sum().backward()
        return x, w

    def scenario(jit):
        return jit(step)(torch.randn(3), torch.randn(3, requires_grad=True))

    capture = compare_scenario(scenario, backend=backend)
    assert capture.breaks == ["real-backward"] and not capture.fallbacks


@pytest.mark.parametrize("written", ["input", "result"])
def test_a_write_to_what_the_backward_needs_is_an_error(written, backend):
    def program(x, w):
        hidden = x.sin()
        return hidden, x @ w + hidden @ w

    x, w = torch.randn(2, 3, 4), torch.randn(4, 4, requires_grad=True)
    for function in program, tracer.trace(program, backend=backend, fullgraph=True):
        hidden, y = function(x, w)
        (x if written == "input" else hidden).add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()


def test_a_write_through_data_keeps_the_version(backend):
    @torch.no_grad()
    def clip(weight, other):
        weight.data.clamp_(-0.5, 0.5)
        other.data.mul_(2)
        other.add_(weight)

    def scenario(jit):
        weight, other = (torch.randn(3, requires_grad=True) for _ in range(2))
        loss = weight.square().sum()
        jit(clip)(weight, other)
        loss.backward()
        return weight, other, weight._version, other._version > 0

    assert compare_scenario(scenario, backend=backend).is_whole


def test_a_tensor_that_is_listed_twice_is_written_twice(backend):
    def program(x):
        y = x + 1
        torch._foreach_mul_([y, y], 3.0)
        return y

    capture = compare_scenario(lambda jit: jit(program)(torch.ones(3)), backend=backend)
    assert capture.is_whole
