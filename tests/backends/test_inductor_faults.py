"""Programs that Inductor gets wrong when it is left to itself."""

import pytest
import torch
from jobs import assert_runs_like, call, compiled

from differential import compare_scenario
from tracer.torch_compat.kinds import memory_of


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def through_inductor(program, *inputs, **tolerances):
    return assert_runs_like(program, compiled(program, *inputs).run, *inputs, **tolerances)


def test_alpha_survives_fusion_with_a_product():
    def program(x, y, a):
        y.lerp_(a @ a.t(), 0.25)
        return x.add(a.t() @ a, alpha=0.5), (a @ a).add(x, alpha=3), x.sub((a + 1) @ a, alpha=2)

    inputs = [torch.randn(4, 4) for _ in range(3)]
    through_inductor(program, *inputs)


def test_tensors_can_be_swapped():
    def program(x, y, a, b):
        spare = x.clone()
        x.copy_(y)
        y.copy_(spare)
        spare = a.t().clone()
        a.zero_()
        b.copy_(spare)
        return ()

    through_inductor(program, *(torch.randn(4, 4) for _ in range(4)))


def test_adding_zeros_makes_a_new_tensor():
    def program(x):
        y = x.sin()
        return torch.zeros_like(x).mul_(0.9).add_(x), (x * torch.ones_like(x)).clone(), y, y - torch.zeros_like(y)

    x = torch.randn(4, 4)
    results = compiled(program, x).run(x)
    torch.testing.assert_close(list(results), list(program(x)))
    assert len({memory_of(tensor) for tensor in (x, *results)}) == 5


def test_copies_of_one_tensor_stay_apart():
    def program(x):
        y, z = x @ x, x + 0
        return y.clone(), y.clone(), x * 1, z, z[0]

    x = torch.randn(4, 4)
    *results, row = compiled(program, x).run(x)
    assert len({memory_of(tensor) for tensor in (x, *results)}) == 5
    assert memory_of(row) == memory_of(results[-1])


def test_a_product_with_zero_keeps_nan():
    def program(x, one):
        return x * 0, one.add(x, alpha=0), torch.addmm(x, one, one, beta=0)

    results = through_inductor(program, torch.full((1, 1), float("inf")), torch.ones(1, 1))
    assert [result.isnan().item() for result in results] == [True, True, False]


def test_a_running_sum_of_a_constant_keeps_its_dtype_and_memory():
    def program(x):
        return call(torch.full, (3,), 7).cumsum(0, dtype=torch.int32), torch.ones_like(x).cumsum(0)

    assert through_inductor(program, torch.ones(3, 3))[1].is_contiguous()


def test_floor_division_of_floats_is_exact():
    x, y = torch.tensor([[1.0, 0.5, torch.inf], [0.1, -torch.inf, 2]], dtype=torch.float64).unbind()
    through_inductor(lambda x, y: (x // y, x // 0.1, torch.div(x, y, rounding_mode="floor")), x, y, rtol=0, atol=0)


@pytest.mark.parametrize("backend", ["inductor", "aot_eager"])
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

    assert not compare_scenario(scenario, backend=backend).fallbacks


@pytest.mark.parametrize("backend", ["inductor", "aot_eager"])
def test_a_tensor_that_is_listed_twice_is_written_twice(backend):
    def program(x):
        y = x + 1
        torch._foreach_mul_([y, y], 3.0)
        return y

    capture = compare_scenario(lambda jit: jit(program)(torch.ones(3)), backend=backend)
    assert not capture.breaks and not capture.fallbacks


@pytest.mark.xfail(torch.__version__ < "2.12", reason="Inductor folds the two casts whatever it is told")
def test_rounding_on_purpose_is_kept():
    through_inductor(lambda x: x - x.bfloat16().float(), torch.randn(8), rtol=0, atol=0)


def test_a_lazily_negated_input_is_refused():
    with pytest.raises(NotImplementedError, match="resolve_neg"):
        compiled(lambda x: x + 1, torch.ones(2, dtype=torch.complex64).conj().imag)


def test_a_negative_index_is_an_error_where_it_is_one_in_eager_mode():
    def program(x, first, second, third):
        return x.index_select(0, first), x.index_add(0, second, x), x.index_copy(0, index=third, source=x)

    x, good, bad = torch.randn(2, 3), torch.tensor([1, 0]), torch.tensor([-1, 0])
    run = compiled(program, x, *(good.clone() for _ in range(3))).run
    assert_runs_like(program, run, x, good, good, good)
    for indices in (bad, good, good), (good, bad, good), (good, good, bad):
        with pytest.raises(RuntimeError, match="out of bounds"):
            run(x, *indices)


def test_an_index_out_of_range_raises_from_any_thread_and_stops_the_kernel():
    def program(table, tokens, few, total):
        rows = torch.embedding(table, tokens).sin()
        return total.add_(rows.sum()) * 1, rows * (table[few] * total).amax()

    table, total, threads = torch.rand(10, 256), torch.zeros(()), torch.get_num_threads()
    tokens, few = torch.randint(10, (3, 700)), torch.tensor([1, 2])
    torch.set_num_threads(2)
    try:
        graph = compiled(program, table, tokens, few, total)
        assert "#pragma omp for" in graph.code()
        assert_runs_like(program, graph.run, table, tokens, few, total, rtol=1e-4, atol=0)
        with pytest.raises(RuntimeError, match="out of bounds"):
            graph.run(table, tokens.index_fill(1, torch.tensor(699), 10), few, total)
        assert total == 0
        with pytest.raises(RuntimeError, match="out of bounds"):
            graph.run(table, tokens, few + 9, total)
    finally:
        torch.set_num_threads(threads)
