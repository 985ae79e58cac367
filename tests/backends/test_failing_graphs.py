"""Operators that fail on the values that they get: the error, and the effects ahead of it, are eager's."""

import pytest
import torch
import torch.nn.functional as F
from jobs import assert_runs_like, call, compiled

from differential import compare_scenario


def outcome(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return error


def compare(scenario, backend="inductor", breaks=(), fallbacks=("graph-failed",)):
    capture = compare_scenario(scenario, backend=backend)
    assert (set(capture.breaks), set(capture.fallbacks)) == (set(breaks), set(fallbacks)), capture


FAILING = {
    "one_hot with no count": (F.one_hot, [1, 2], [-1, 2]),
    "one_hot": (lambda x: F.one_hot(x, 3), [1, 2], [1, 3]),
    "searchsorted": (lambda x: torch.searchsorted(torch.ones(2), torch.zeros(1), sorter=x), [1, 0], [1, 7]),
    "cholesky": (lambda x: torch.linalg.cholesky(x.diag()), [1.0, 2.0], [1.0, -2.0]),
    "cross entropy": (lambda x: F.binary_cross_entropy(torch.full((2,), 0.5), x), [0.0, 1.0], [0.0, 255.0]),
    "largest of nothing": (lambda x: x[x > 0].max(), [1.0, 2.0], [0.0, 0.0]),
    "division": (lambda x: 7 // x, [1, 2], [1, 0]),
    "embedding": (lambda x: F.embedding(x, torch.ones(3, 2)), [1, 2], [1, -1]),
    "multinomial": (lambda x: torch.multinomial(x, 1), [1.0, 2.0], [1.0, -2.0]),
}


@pytest.mark.parametrize("name", FAILING)
def test_a_handler_gets_the_error_of_an_operator_whose_result_is_unused(name):
    operator, good, bad = FAILING[name]

    def program(x, total, log):
        total.add_(1)
        log.append(total.sum() + torch.rand(()))
        try:
            operator(x)
        except (RuntimeError, IndexError) as error:
            return str(error)
        total.mul_(10)

    def scenario(jit):
        total, log = torch.zeros(2), []
        return [jit(program)(torch.tensor(x), total, log) for x in (good, bad, good)], total, log

    compare(scenario)


@pytest.mark.parametrize("is_computed", [False, True])
def test_no_effect_is_lost_or_repeated_however_much_was_written(is_computed):
    def step(statistics, table, rows, log):
        statistics.add_(1)
        log.append(statistics.mean())
        print("looking up")
        return table[(rows * table[0]).long() if is_computed else rows]

    def scenario(jit):
        statistics, log = torch.zeros(1024, 512), []
        results = [outcome(jit(step), statistics, torch.ones(4), torch.tensor([row]), log) for row in (1, 9, 2)]
        return results, statistics, log

    capture = compare_scenario(scenario, backend="inductor")
    assert set(capture.breaks) == {"may-fail"} and capture.runs


def test_arithmetic_on_a_tensors_value_fails_ahead_of_a_later_write():
    def update(mask, total):
        share = 1 / mask.sum().item()
        total.add_(1)
        return share

    def scenario(jit):
        total = torch.zeros(2)
        return [outcome(jit(update), torch.tensor([flag, False]), total) for flag in (True, False)], total

    compare(scenario)


@pytest.mark.parametrize("backend", ["inductor", "eager"])
def test_a_write_ahead_of_a_failure_enters_the_history_once(backend):
    def factorise(matrix):
        matrix.mul_(2)
        try:
            return matrix.sum() + torch.linalg.cholesky(matrix).sum()
        except RuntimeError:
            return matrix.sum()

    def scenario(jit):
        leaves = [torch.eye(2, requires_grad=True) for _ in range(2)]
        for leaf, sign in zip(leaves, (1, -1)):
            jit(factorise)(leaf * sign).backward()
        return leaves

    compare(scenario, backend, breaks=["may-fail"], fallbacks=())


def test_an_update_from_overlapping_memory_is_refused():
    def shift(history):
        history[1:] += history[:-1]

    compare(lambda jit: outcome(jit(shift), torch.arange(5.0)), breaks=["tensor-state"], fallbacks=())


def test_a_number_that_the_dtype_cannot_hold_is_refused():
    def scenario(jit):
        fill, x = jit(lambda x, value: x.masked_fill(x > 0, value)), torch.ones(3, dtype=torch.half)
        return [outcome(fill, x, value) for value in (1.0, 2.0, 3.0, -1e9)]

    compare(scenario)


calls = []


@torch.library.custom_op("failing_graphs::audit", mutates_args=())
def audit(x: torch.Tensor) -> torch.Tensor:
    calls.append(x.tolist())
    if x.min() < 0:
        raise ValueError("negative")
    return x.clone()


audit.register_fake(torch.empty_like)


@pytest.mark.parametrize("backend", ["inductor", "aot_eager", "eager"])
def test_a_custom_operator_runs_once_when_it_or_a_later_operator_fails(backend):
    def scenario(jit):
        calls.clear()
        lookup = jit(lambda table, rows: table[audit(audit(rows) - 1)])
        return [outcome(lookup, torch.ones(4), torch.tensor([row])) for row in (9, 2, 9, 0, 3)], list(calls)

    compare(scenario, backend)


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


@pytest.mark.parametrize("count", [4, 5])
def test_counted_indices_are_checked_only_if_they_may_be_too_large(count):
    graph = compiled(lambda table: F.embedding(call(torch.arange, count), table) + 1, torch.ones(4, 2))
    assert ("index out of bounds in embedding" in graph.code()) == (count > 4)
