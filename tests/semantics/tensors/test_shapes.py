"""Sizes and numbers that vary, shapes that depend on data, and shape errors."""

import math

import torch
from torch import nn

import tracer
from differential import case, compare_scenario, probe


def ramp(*sizes):
    return torch.arange(float(math.prod(sizes))).reshape(sizes).clone()


def outcome(function, *args):
    """The result, or the name of the built-in class by which a handler would catch the error."""
    try:
        return function(*args)
    except Exception as error:
        return next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == "builtins")


@case(whole=True, compiles=2)
def test_batch_size_varies(jit):
    layer = nn.Linear(3, 2)
    f = jit(lambda x: layer(probe(x)).view(x.size(0), -1).sum(0) / len(x))
    return [f(ramp(n, 3)) for n in range(4, 20)]


@case(whole=True, compiles=1)
def test_dynamic_from_the_start(jit):
    f = jit(lambda x: probe(x).flatten().softmax(0).view(x.shape), dynamic=True)
    return [f(ramp(n, n + 3)) for n in range(2, 12)]


@case(whole=True, compiles=3)
def test_static_on_request(jit):
    f = jit(lambda x: probe(x) * x.shape[0], dynamic=False)
    return [f(ramp(n)) for n in (2, 3, 4, 2, 3, 4)]


@case(whole=True, compiles=4)
def test_sizes_zero_and_one(jit):
    f = jit(lambda x: (probe(x).squeeze(), x.sum(0), x[1:].shape))
    return [f(ramp(n, 2)) for n in (3, 4, 1, 0, 5, 1, 0)]


@case(whole=True)
def test_broadcasting_appears_later(jit):
    f = jit(lambda a, b: probe(a) + b, dynamic=True)
    return [f(ramp(m), ramp(n)) for m, n in [(3, 3), (4, 4), (4, 1), (1, 5), (1, 1)]]


@case(whole=True, compiles=2)
def test_sizes_equal_by_coincidence(jit):
    f = jit(lambda a, b: probe(a)[:, None] * b + a.shape[0] - b.shape[0], dynamic=True)
    return [f(ramp(m), ramp(n)) for m, n in [(3, 3), (3, 4), (5, 2), (6, 6)]]


@case(whole=True, compiles=2)
def test_size_arithmetic_gives_python_numbers(jit):
    @jit
    def f(x):
        n = x.shape[0]
        numbers = n // 3, -n // 4, -n % 4, n / 2, n**2, math.ceil(n / 3), max(n, 7), n > 6, n**-0.5
        return probe(x) * numbers[2], numbers, x.shape

    return [f(ramp(n)) for n in range(3, 14)]


@case(whole=True, compiles=3)
def test_branch_on_a_size(jit):
    f = jit(lambda x: probe(x)[:4] if x.shape[0] > 8 else probe(x) * 2)
    return [f(ramp(n)) for n in range(5, 16)]


@case(whole=True, compiles=4)
def test_pad_to_a_multiple(jit):
    @jit
    def f(x):
        if extra := -len(x) % 4:
            x = nn.functional.pad(x, (0, extra))
        return probe(x).view(-1, 4).sum(1)

    return [f(ramp(n)) for n in range(6, 26)]


@case(whole=True)
def test_size_used_as_a_python_constant(jit):
    names = {2: "pair", 3: "triple"}
    f = jit(lambda x: ([probe(x)[i] for i in range(len(x))], names.get(len(x)), "-" * len(x), f"{x.shape}"))
    return [f(ramp(n)) for n in (2, 3, 4, 2)]


@case(whole=True, compiles=3)
def test_cache_grows_each_step(jit):
    @jit
    def step(cache, token):
        cache = torch.cat([cache, probe(token)])
        return cache, (cache @ token.T).softmax(0) * torch.arange(len(cache))[:, None]

    cache, results = ramp(2, 4), []
    for k in range(14):
        cache, scores = step(cache, ramp(1, 4) / (k + 1))
        results.append(scores)
    return results


@case(whole=True, compiles=2)
def test_integer_argument_varies(jit):
    f = jit(lambda table, start: (probe(table)[start : start + 2] + start, start + 1))
    return [f(ramp(30), start) for start in range(2, 20)]


@case(whole=True, compiles=2)
def test_float_argument_varies(jit):
    f = jit(lambda x, temperature: (probe(x) / temperature + (1 - temperature), temperature * 2))
    return [f(ramp(3).double(), 0.1 * k + 1e-3) for k in range(1, 16)]


@case(whole=True, compiles=3)
def test_step_counter_on_a_module(jit):
    class Warmup(nn.Module):
        steps = 2

        def forward(self, x):
            self.steps += 1
            return probe(x) * self.steps / 100

    model = Warmup()
    f = jit(model)
    return [f(ramp(3)) for _ in range(16)], model.steps


@case(whole=True)
def test_integer_argument_picks_a_dimension(jit):
    f = jit(lambda x, dim: probe(x).sum(dim).unsqueeze(dim))
    return [f(ramp(2, 3, 4), dim) for dim in (0, 1, 2, -1, -3)]


@case(whole=True, compiles=1)
def test_nonzero_and_where(jit):
    f = jit(lambda x: (probe(x.nonzero()) + 1, torch.where(x > 1), x.nonzero().shape[0]))
    return [f(torch.tensor(values)) for values in ([0, 2, 3], [0, 0, 0], [0, 1, 0], [4, 5, 6])]


@case(whole=True, compiles=1)
def test_boolean_masks(jit):
    @jit
    def f(x, cut):
        kept = probe(x[x > cut])
        return kept * 2, kept.sum() / (kept.numel() + 1), x.masked_select(x <= cut)

    return [f(ramp(5), torch.tensor(cut)) for cut in (1.0, 3.0, 9.0, -1.0)]


@case(whole=True, compiles=1)
def test_unique_and_repeat_interleave(jit):
    @jit
    def f(labels):
        values, counts = labels.unique(return_counts=True)
        return probe(values.repeat_interleave(counts)), probe(counts), labels.bincount()

    return [f(torch.tensor(labels)) for labels in ([2, 0, 2, 1], [3, 3, 3, 3], [0, 1, 2, 7])]


@case(whole=True, compiles=1)
def test_item_used_as_a_size(jit):
    @jit
    def f(lengths):
        longest = lengths.max().item()
        return probe(torch.arange(longest)[None] < lengths[:, None]), torch.zeros(longest, 2)

    return [f(torch.tensor(lengths)) for lengths in ([2, 3], [5, 1], [1, 1], [0, 0])]


@case(whole=True, compiles=1)
def test_split_by_sizes_held_in_a_tensor(jit):
    f = jit(lambda x, sizes: [probe(part).sum(0) for part in x.split(sizes.tolist())])
    return [f(ramp(6, 2), torch.tensor(sizes)) for sizes in ([1, 2, 3], [6, 0, 0], [2, 2, 2])]


@case(compiles=6)
def test_branch_on_a_data_dependent_size(jit):
    @jit
    def f(x, cut):
        kept = probe(x)[x > cut]
        if len(kept) == 0:
            return probe(x).sum()
        return probe(kept).max()

    return [f(ramp(12), torch.tensor(float(cut))) for cut in range(13)]


@case(whole=True)
def test_packed_sequences(jit):
    @jit
    def f(x, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(probe(x), lengths, batch_first=True, enforce_sorted=False)
        padded, _ = nn.utils.rnn.pad_packed_sequence(packed._replace(data=probe(packed.data) * 2), batch_first=True)
        return probe(padded), packed.batch_sizes

    return f(ramp(2, 4, 2), torch.tensor([2, 4])), f(ramp(2, 4, 2), torch.tensor([3, 1]))


@case(breaks=["operator-failed"])
def test_shape_errors_keep_their_exact_type(jit):
    mistakes = [lambda x: x @ x, lambda x: x.view(5), lambda x: x.sum(4), lambda x: x[7], lambda x: x.missing]
    kinds = []
    for mistake in mistakes:
        try:
            jit(mistake)(ramp(2, 3))
        except Exception as error:
            kinds.append(type(error).__name__)
    return kinds


@case(breaks=["operator-failed"])
def test_shape_error_after_good_calls(jit):
    f = jit(lambda a, b: a + b)
    return [outcome(f, ramp(m), ramp(n)) for m, n in [(2, 2), (3, 3), (4, 4), (4, 5), (6, 6)]]


@case(breaks=["operator-failed"])
def test_shape_error_caught_inside(jit):
    @jit
    def f(a, b):
        a = probe(a)
        try:
            product = a @ b
        except RuntimeError:
            product = a @ b.T
        return probe(product)

    return f(ramp(2, 3), ramp(3, 4)), f(ramp(2, 3), ramp(4, 3)), f(ramp(2, 5), ramp(5, 4))


@case(whole=True, compiles=2)
def test_equality_of_tensors_with_symbolic_sizes(jit):
    f = jit(lambda a, b: (probe(a), torch.equal(a, b)), dynamic=True)
    return [f(ramp(m), ramp(n) * k) for m, n, k in [(3, 3, 1), (4, 4, 2), (4, 5, 1), (6, 2, 1)]]


@case(whole=True, compiles=1)
def test_a_size_marked_as_dynamic(jit):
    f, batches = jit(lambda x: probe(x).sum(0)), [ramp(n, 3) for n in (2, 5, 7)]
    tracer.mark_dynamic(batches[0], 0)
    return [f(batch) for batch in batches]


def test_a_size_marked_as_static():
    def scenario(jit):
        f, batches = jit(lambda x: x.sum(0)), [ramp(n, 3) for n in (2, 5, 7, 9)]
        for batch in batches:
            tracer.mark_static(batch)
        return [f(batch) for batch in batches]

    assert compare_scenario(scenario).compilations == 4


@case(whole=True, compiles=1)
def test_a_write_that_equates_symbolic_sizes_and_gives_an_input_a_history(jit):
    total, weight = ramp(3, 3), ramp(3, 3).requires_grad_()
    jit(lambda total, weight: total.add_(probe(weight)), dynamic=True)(total, weight)
    total.sum().backward()
    return total, weight.grad
