"""What is done around a CUDA graph, tried on a function that reuses its memory in the same way."""

import torch
from jobs import compiled

from tracer.backends.cuda_graphs import in_steps
from tracer.torch_compat.kinds import memory_of


def test_results_outlive_the_next_step_and_share_memory_as_they_did():
    pool = torch.zeros(3), torch.zeros(2, 3), torch.zeros(3, 2).t()

    def replay(x):
        single, whole, transposed = (memory.copy_(x) for memory in pool)
        return single, whole, whole[1], transposed, x[1:], 7

    step, x = in_steps(replay), torch.ones(3)
    first, second = step(x), step(x * 2)
    assert [result.unique().tolist() for result in (*first[:5], *second[:5])] == [[1]] * 5 + [[2]] * 5
    assert [result.stride() for result in first[:5]] == [result.stride() for result in replay(x)[:5]]
    assert memory_of(first[1]) == memory_of(first[2]) and first[4]._base is x and first[5] == 7


def test_gradients_are_copied_too():
    x, given = torch.randn(3, requires_grad=True), []
    run = compiled(lambda x: x.sin(), x, backend="aot_eager").run

    def watched(x):
        results = run(x)
        results[0].grad_fn.register_hook(lambda gradients, seeds: given.append(gradients[0]))
        return results

    (gradient,) = torch.autograd.grad(in_steps(watched)(x)[0].sum(), x)
    given[0].zero_()
    torch.testing.assert_close(gradient, x.cos())
