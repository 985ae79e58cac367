"""What is done around a CUDA graph, tried on a function that reuses its memory in the same way."""

import torch
from jobs import compiled

from tracer.backends.cuda_graphs.steps import in_steps
from tracer.ir.aliasing import storage_id
from tracer.support.backward_nodes import compiled_nodes_behind


def test_results_outlive_the_next_step_and_share_memory_as_they_did():
    pool = torch.zeros(3), torch.zeros(2, 3), torch.zeros(3, 2).t()

    def replay(x):
        single, whole, transposed = (memory.copy_(x) for memory in pool)
        return single, whole, whole[1], transposed, x[1:], 7

    step, x = in_steps(replay), torch.ones(3)
    first, second = step(x), step(x * 2)
    assert [result.unique().tolist() for result in (*first[:5], *second[:5])] == [[1]] * 5 + [[2]] * 5
    assert [result.stride() for result in first[:5]] == [result.stride() for result in replay(x)[:5]]
    assert storage_id(first[1]) == storage_id(first[2]) and first[4]._base is x and first[5] == 7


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


def test_results_keep_their_history_when_a_segment_starts_with_grad_off():
    def resumed_inside_no_grad(x):
        with torch.enable_grad():
            return (x.sin(),)

    x = torch.randn(3, requires_grad=True)
    with torch.no_grad():
        (result,) = in_steps(resumed_inside_no_grad)(x)
    torch.testing.assert_close(torch.autograd.grad(result.sum(), x)[0], x.cos())


def test_no_memory_is_given_back_while_a_backward_is_pending(monkeypatch):
    steps, x = [], torch.randn(3, requires_grad=True)
    monkeypatch.setattr("torch._inductor.cudagraph_trees.mark_step_begin", lambda: steps.append(1))
    generator, critic = (
        in_steps(compiled(f, x, backend="aot_eager").run) for f in (lambda x: x.sin(), lambda x: x.exp())
    )
    (fake,) = generator(x)
    critic(x)[0].sum().backward()
    (score,) = critic(fake)
    assert len(steps) == 1
    score.sum().backward()
    generator(x)
    assert len(steps) == 2


def test_a_gradient_that_comes_only_through_a_written_input_is_copied():
    def accumulate(total, x):
        total.add_(x.sin())
        return ()

    x, total, given = torch.randn(3, requires_grad=True), torch.zeros(3), []
    run = compiled(accumulate, total, x, backend="aot_eager").run

    def watched(total, x):
        results = run(total, x)
        for node in compiled_nodes_behind([total], 0):
            node.register_hook(lambda gradients, seeds: given.extend(each for each in gradients if each is not None))
        return results

    in_steps(watched)(total, x)
    (gradient,) = torch.autograd.grad(total.sum(), x)
    given[0].zero_()
    torch.testing.assert_close(gradient, x.cos())
