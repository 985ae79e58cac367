"""Programs that mix NumPy with torch: memory, guards, changing numbers, errors and breaks."""

import math
import warnings

import numpy as np
import pytest
import torch

from differential import case, compare_scenario, compare_with_eager, probe


def grid():
    return np.arange(6.0).reshape(2, 3)


def attempt(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return error


def memory_is_shared_both_ways(jit):
    @jit
    def f(x, array):
        y = x * 2
        seen, through = y.numpy(), torch.from_numpy(array)
        seen[0] = 50
        y.add_(1)
        through.mul_(3)
        x.numpy()[1:] -= 1
        return y, seen, seen[1:], through, array.sum(), array[0], array.T

    x, array = torch.ones(3), grid()
    results = y, seen, tail, through, _, row, transposed = f(x, array)
    y.neg_()
    tail[0] = 7
    through[0, 0] = -1
    row[1] = -2
    transposed[2, 1] = -3
    return results, x, array


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_memory_is_shared_during_and_after_the_call(backend):
    capture = compare_scenario(memory_is_shared_both_ways, backend=backend)
    assert not capture.breaks and not capture.fallbacks


@case(whole=True)
def test_constructors_share_or_copy_as_in_eager(jit):
    @jit
    def f(array):
        shared = [torch.as_tensor(array), torch.asarray(array), torch.DoubleTensor(array)]
        copied = [torch.tensor(array), torch.as_tensor(array, dtype=torch.float32), torch.Tensor(array)]
        copied += [torch.ones(1).new_tensor(array), torch.LongTensor(array), torch.tensor(array.T)]
        array += 1
        return shared, copied, copied[-1].stride()

    return f(grid())


@case(whole=True)
def test_an_argument_keeps_its_identity(jit):
    @jit
    def f(array):
        same = np.asarray(array)
        same *= 2
        return same, same is array, np.asarray(array, np.float32) is array

    array = grid()
    result, *answers = f(array)
    return result is array, answers, array


@case(breaks=["native-call", "numpy"])
def test_each_kind_of_array_gets_its_own_segment(jit):
    @jit
    def f(array):
        doubled = array.reshape(-1) * 2
        array[0] = 1
        return doubled

    frozen = grid()
    frozen.flags.writeable = False
    arrays = [grid(), grid().astype(np.int8), grid().T, grid()[:, ::2], grid()[::-1], grid().astype(">f8"), frozen]
    arrays += [np.ma.masked_less(grid(), 2)]
    return [repr((attempt(f, array), array)) for array in arrays]


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_arguments_that_come_to_overlap(backend):
    def scenario(jit):
        @jit
        def f(x, table, other):
            x.add_(1)
            other += 1
            return table[0], table * 2, np.median(table)

        array = grid()
        return (
            f(torch.ones(2, 3).double(), array, grid()),
            f(torch.from_numpy(array), array, grid()),
            f(torch.ones(2, 3).double(), array, array[:]),
        )

    capture = compare_scenario(scenario, backend=backend)
    assert capture.runs == 3 and capture.breaks == ["numpy"] * 2


@case(whole=True)
def test_a_read_only_array_is_read_without_a_warning(jit):
    array = np.frombuffer(bytes(range(8)), np.uint8)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        scaled, view = jit(lambda array: (array / 255, array.reshape(2, 4)))(array)
    return scaled, view, view.flags.writeable


@case(whole=True, compiles=2)
def test_sizes_become_symbolic(jit):
    @jit
    def f(x, array):
        centred = array - array.mean(axis=0, keepdims=True)
        return probe(x) + torch.from_numpy(centred.reshape(len(array), -1)).sum() / np.sqrt(x.shape[0])

    return [f(torch.ones(size), np.arange(size * 4.0).reshape(size, 2, 2)) for size in range(3, 9)]


@case(whole=True, compiles=3)
def test_a_table_of_positions_for_any_length(jit):
    @jit
    def f(x):
        length, width = x.shape
        angles = np.arange(length)[:, None] / np.power(10000, np.arange(0, width, 2) / width)
        table = np.zeros((length, width), dtype=np.float32)
        table[:, 0::2] = np.sin(angles)
        table[:, 1::2] = np.cos(angles)
        return probe(x) + torch.from_numpy(table)

    return [f(torch.ones(length, 4)) for length in range(3, 9)]


def test_arrays_made_inside_are_new_on_each_call():
    def scenario(jit):
        @jit
        def f(x):
            first, second = np.zeros((2, 3)), np.zeros((2, 3))
            row = first[1]
            first[0] += x.numpy()
            row += 2
            return first, second, row, float(row.sum())

        results = [f(torch.ones(3)) for _ in range(2)]
        results[0][1][0] = results[0][2][0] = 9
        return results

    capture = compare_scenario(scenario, backend="aot_eager")
    assert not capture.breaks and not capture.fallbacks


@case(whole=True, compiles=1)
def test_arithmetic_on_shapes_is_constant(jit):
    @jit
    def f(x):
        bounds = np.cumsum([0, 1, 2])
        parts = [x[:, start:end] for start, end in zip(bounds[:-1], bounds[1:])]
        if np.all(np.array(x.shape) > 1) and np.issubdtype(bounds.dtype, np.integer):
            x = x.reshape(np.prod(x.shape))
        steps = [x * rate for rate in np.linspace(0, 1, int(np.log2(8)))]
        return parts, steps, x.split(np.diff([0, 2, 6]).tolist()), x + np.finfo(np.float32).eps, x[np.array([1, 0])]

    return f(torch.arange(6.0).reshape(2, 3))


@case(whole=True)
def test_settings_that_change_are_guarded(jit):
    f = jit(lambda x, dtype, width: (x.numpy().astype(dtype), np.ascontiguousarray(x.numpy()[:, :width])))
    calls = [("f4", 2), ("f8", 4), ("i4", 3), ("f8", 3), ("f8", 4)]
    return [(*(results := f(torch.ones(2, 4), *each)), results[1].strides) for each in calls]


@case(whole=True)
def test_a_large_array_is_worked_on_in_the_graph(jit):
    return jit(lambda: np.sqrt(np.arange(100_000.0)).sum())()


@case(whole=True, compiles=3)
def test_a_scheduler_that_uses_numpy(jit):
    weights = [torch.nn.Parameter(torch.ones(3)) for _ in range(2)]
    optimizer = torch.optim.AdamW(weights, foreach=True)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: np.interp(step, [0, 4, 20], [0.1, 1, 0]))

    @jit
    def step():
        optimizer.zero_grad()
        probe(weights[0] * weights[1]).sum().backward()
        optimizer.step()
        scheduler.step()

    for _ in range(10):
        step()
    return weights, scheduler.get_last_lr()


@case(whole=True, compiles=3)
def test_a_cosine_schedule_is_an_input(jit):
    weight = torch.nn.Parameter(torch.ones(3))
    optimizer, rates = torch.optim.AdamW([weight]), []

    @jit
    def step(count):
        rate = max(0.05 * (1 + np.cos(np.pi * count / 40)), 1e-5)
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        probe(weight).square().sum().backward()
        optimizer.step()
        rates.append(rate)
        print(f"{rate:.4f}", rate)

    for count in range(12):
        step(count)
    return weight, rates


@case(whole=True, compiles=2)
def test_scalar_arguments_change_without_recompiling(jit):
    f = jit(lambda x, scale, count: (scale * probe(x) + count, math.sqrt(scale), scale * count, x[count % 2]))
    return [f(torch.arange(3), np.float32(1.5 + step), np.int64(step)) for step in range(8)]


@case(whole=True, compiles=2)
def test_a_lookup_in_a_table_is_an_input(jit):
    alphas = np.cumprod(1 - np.linspace(1e-4, 0.02, 10))
    f = jit(lambda x, t: probe(x) * np.sqrt(alphas[t]) if alphas[t] > 0.5 else x)
    results = [f(torch.ones(2), t) for t in range(6)]
    alphas *= 0.9
    return results, f(torch.ones(2), 3)


@case(whole=True, compiles=2)
def test_a_growing_list_is_averaged_without_recompiling(jit):
    losses, results = [], []
    f = jit(lambda x: probe(x) * np.mean(losses))
    for step in range(12):
        losses.append(step / 2)
        results.append(f(torch.ones(2)))
    return results


@case(whole=True)
def test_numbers_from_tensors(jit):
    @jit
    def f(x):
        loss = probe(x).mean().item()
        return np.exp(loss), np.mean([loss, 1.0]), f"{np.sqrt(loss):.2f}", x * x.numpy().max(), np.asarray(x).argmax()

    return f(torch.arange(3.0))


@case(whole=True)
def test_torch_reads_the_dtype_of_a_scalar(jit):
    @jit
    def f(x, scale):
        return torch.tensor(scale), torch.tensor([np.int32(1), np.int8(2)]), torch.as_tensor([scale, 1.0]), x * scale

    return f(torch.arange(2), np.float64(0.1))


@case(breaks=["native-call", "numpy", "unsupported-arguments"])
def test_mixed_operands_behave_as_in_eager(jit):
    def extended(x):
        items = [1, 2]
        items += x.numpy()
        return items

    def assigned(x):
        x[0] = np.float32(3)

    programs = [extended, assigned, lambda x: x.numpy() + x, lambda x: (x > 0) + np.True_, lambda x: [1] * np.int64(2)]
    programs += [lambda x: [1, 2] * x.numpy(), lambda x: {1: "a"}[np.int64(1)], lambda x: np.int64(2) * [1]]
    programs += [lambda x: x.requires_grad_().numpy(), lambda x: x.bfloat16().numpy(), lambda x: x.numpy() == None]
    programs += [lambda x: np.float64(2) in (1, 2), lambda x: math.floor(np.float64(2.5)), lambda x: [1] + x.numpy()]
    return [attempt(jit(program), torch.ones(2)) for program in programs]


@case(whole=True)
def test_output_shows_a_result_as_it_was(jit):
    @jit
    def f(x, array):
        y = probe(x)
        print(y.numpy(), [y.numpy()[1:]], array.sum(), f"{y.numpy()}")
        y.add_(1)
        array += 1
        return y

    return f(torch.ones(2), grid())


@case(breaks={"numpy"})
def test_output_shows_an_argument_as_it_was(jit):
    @jit
    def f(array):
        print(array)
        array += 1

    return f(grid())


@case(whole=True)
def test_random_numbers_come_from_numpys_stream(jit):
    generator = np.random.default_rng(0)
    f = jit(lambda x: probe(x) * np.random.beta(1, 1) + torch.from_numpy(generator.normal(size=2) * 2))
    return [f(torch.ones(2)) for _ in range(4)], np.random.rand(), generator.random()


@pytest.mark.parametrize(
    "program",
    [lambda a: a[::-1], np.argsort, np.median, lambda a: a.sort(), lambda a: a.astype(np.uint8).sum()],
)
def test_where_the_libraries_differ_numpy_runs(program):
    capture = compare_with_eager(lambda x: (program(x.numpy()), probe(x)), torch.tensor([2.0, 1.0, 2.0]))
    assert capture.breaks == ["numpy"] and not capture.probes_outside_graphs


def test_tracing_changes_no_array():
    def program(array, out):
        np.add(array, out, out)
        array.cumsum(0, None, out)
        np.fill_diagonal(out, out[0, 0] + 1)
        np.add.at(out, (0, 0), 1)

    capture = compare_with_eager(program, grid(), grid(), calls=2)
    assert set(capture.breaks) == {"numpy", "native-call"} and not capture.fallbacks


@case(breaks=["numpy"], fallbacks=["graph-failed"])
def test_errors_that_depend_on_values(jit):
    look_up = jit(lambda table, position: (table[position], None)[1])
    gather = jit(lambda x, positions: x.numpy()[positions])
    results = [attempt(look_up, grid(), position) for position in (0, 1, -1, 2)]
    return results, [attempt(gather, torch.ones(3), np.array([0, last])) for last in (1, 3)]


@case(breaks=["numpy"])
def test_errstate_is_honoured(jit):
    f = jit(lambda x: 1 / x.numpy())
    results = [f(torch.ones(2))]
    with np.errstate(divide="raise"):
        return results, attempt(f, torch.zeros(2))


@case(breaks=["numpy"])
def test_a_changing_number_warns_as_in_eager(jit):
    f = jit(lambda x, step: x * np.log(step))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [f(torch.ones(2), step) for step in (3, 2, 1, 0)]
    return results, [(str(each.message), each.lineno) for each in caught]


@pytest.mark.parametrize(
    "program",
    [
        lambda a: 1 / a,
        np.log,
        lambda a: np.exp(1000 - a * 1000),
        lambda a: 7 // a.astype(int),
        lambda a: a[a > 0].mean(),
    ],
    ids=["division", "logarithm", "overflow", "integers", "nothing"],
)
def test_arithmetic_in_the_graph_warns_as_in_eager(program):
    def scenario(jit):
        f = jit(lambda x: program(x.numpy()))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            results = [f(torch.full((2,), value)) for value in (1.0, 0.0, 1.0, 0.0)]
        return results, [str(each.message) for each in caught]

    capture = compare_scenario(scenario)
    assert capture.result[1] and capture.runs and set(capture.breaks) == {"numpy"}


@case(whole=True)
def test_nothing_is_checked_that_numpy_would_not_warn_of(jit):
    f = jit(lambda x: 1 / x.numpy())
    with np.errstate(all="ignore"):
        quiet = f(torch.zeros(2))
    return quiet, f(torch.tensor([1.0, torch.nan]))


@case(breaks=["numpy"])
def test_autocast_leaves_arrays_alone(jit):
    with torch.autocast("cpu"):
        return jit(lambda x: x.numpy() @ x.numpy())(torch.rand(3, 3))
