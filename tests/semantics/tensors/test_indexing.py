"""Integer indices that change between calls, or come out of tensors."""

import pytest
import torch

from differential import compare_scenario

INDICES = {
    "alone": lambda i: i,
    "after a slice": lambda i: (slice(1, None), i),
    "after an ellipsis": lambda i: (..., i),
    "twice": lambda i: (i, None, ..., i, slice(None, None, 2)),
    "between lists": lambda i: ([0, 1], i, [2, 3]),
    "after a mask": lambda i: (torch.eye(4, 5, dtype=torch.bool), i),
    "after a bool": lambda i: (True, i),
    "as a bound": lambda i: (0, slice(i, None)),
}


@pytest.mark.parametrize("kind", [int, torch.tensor])
@pytest.mark.parametrize("name", INDICES)
def test_reading_and_writing(name, kind):
    def scenario(jit):
        @jit
        def f(x, i):
            before = x[INDICES[name](i)].clone()
            x[INDICES[name](i)] = -1.0
            return before, x

        return [f(torch.arange(120.0).view(4, 5, 6), kind(i)) for i in (0, 1, 2, 3, 2)]

    capture = compare_scenario(scenario)
    assert capture.is_whole and capture.compilations <= (3 if kind is int else 1), capture


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("kind", [int, torch.tensor])
def test_the_result_is_a_view_and_the_range_is_checked(kind, backend):
    def scenario(jit):
        f, x, seen = jit(lambda x, i: x[i].add_(1).sum()), torch.zeros(3, 2), []
        for i in (0, 2, -1, -3, 3, -4, 1):
            try:
                seen.append(f(x, kind(i)))
            except IndexError as error:
                seen.append(error)
        return seen, x

    assert "tensor-value" not in compare_scenario(scenario, backend=backend).breaks


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.filterwarnings("ignore:Use of .* on expanded tensors")
def test_a_write_to_an_expanded_tensor_reaches_every_row(backend):
    def scenario(jit):
        @jit
        def f(row, mask):
            expanded = (row * 2).expand_as(mask)
            expanded[mask] = 7.0
            return expanded + 1

        return f(torch.arange(3.0), torch.eye(2, 3, dtype=torch.bool))

    capture = compare_scenario(scenario, backend=backend)
    assert capture.breaks == ["tensor-state"] and not capture.fallbacks, capture
