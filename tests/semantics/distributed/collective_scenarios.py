"""Collectives that the program calls itself."""

import contextlib
import functools

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.nn.functional as differentiable
from rank_checks import Net, as_it_is, batch, mesh, on_two_ranks, untraced
from torch.utils.checkpoint import checkpoint

import tracer
from differential import assert_same, compare_scenario, probe


def blocking_collectives(jit):
    @jit
    def exchange(x):
        rank, size = dist.get_rank(), dist.get_world_size(group=None)
        first, second, unused = x + rank, x * 2, x - 1
        parts, joined, piece = [torch.empty_like(x) for _ in range(size)], x.new_empty(8, 4), x.new_empty(2, 4)
        swapped, uneven = torch.empty_like(x), x.new_empty(2 + 4 * rank, 4)
        dist.all_reduce(first)
        dist.all_reduce(unused, dist.ReduceOp.MIN)
        dist.all_reduce(second, op=dist.ReduceOp.MAX, group=dist.group.WORLD)
        dist.all_gather(parts, x)
        dist.all_gather_into_tensor(joined, x)
        dist.reduce_scatter_tensor(piece, x)
        dist.all_to_all_single(swapped, x)
        dist.all_to_all_single(uneven, x, [1 + 2 * rank] * 2, [1, 3])
        dist.broadcast(x, src=1)
        return second.sin() * first, parts, joined, piece, swapped, uneven

    x = batch()
    return exchange(x), exchange(x), x


on_two_ranks(breaks=(), compiles=1)(blocking_collectives)


@as_it_is
def inductor_keeps_the_order_and_each_rank_finds_its_graph_in_the_cache():
    expected = blocking_collectives(untraced)
    for storage, tracing_ranks in (("stored", (0, 1)), ("loaded", (0, 1)), ("loaded", (1,))):
        tracer.reset()
        is_traced = dist.get_rank() in tracing_ranks
        with tracer.record() as report:
            assert_same(blocking_collectives(tracer.trace if is_traced else untraced), expected)
        assert [graph.storage for graph in report.graphs] == [storage] * is_traced and not report.fallbacks, report


@on_two_ranks(breaks=["collective"])
def output_comes_ahead_of_a_collective(jit):
    def report_and_reduce(x):
        print("waiting")
        dist.all_reduce(x := probe(x))
        return x * 2

    return jit(report_and_reduce)(batch())


@on_two_ranks(breaks=(), backend="inductor")
def collectives_on_equal_operands_stay_apart(jit):
    def receive_twice(weight, first, second):
        if dist.get_rank():
            first, second = torch.zeros(4, 4), torch.zeros(4, 4)
        dist.broadcast(first, src=0)
        dist.broadcast(second, src=0)
        return (weight * first + second).sin()

    return jit(receive_twice)(batch().requires_grad_(), batch(1), batch(2))


@on_two_ranks(breaks=(), backend="aot_eager", verify=True)
def verification_repeats_no_collective(jit):
    x = batch()
    jit(lambda x: dist.all_reduce(x))(x)
    return x


@on_two_ranks(breaks=(), compiles=1)
def a_step_that_reduces_its_own_gradients_is_one_graph(jit):
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    @jit
    def step(x):
        model(x).square().mean().backward()
        for parameter in model.parameters():
            dist.all_reduce(parameter.grad)
            parameter.grad /= dist.get_world_size()
        optimizer.step()
        optimizer.zero_grad()

    for index in range(3):
        step(batch(index))
    return model


@on_two_ranks(breaks={"collective", "native-call"})
def the_other_collectives_break_in_order(jit):
    @jit
    def exchange(x):
        y, names = probe(x) * 2, [None, None]
        work = dist.all_reduce(y, async_op=True)
        z = probe(x) + 1
        work.wait()
        dist.all_reduce(z)
        dist.barrier()
        (dist.send if dist.get_rank() else dist.recv)(z, 1 - dist.get_rank())
        dist.all_gather_object(names, f"rank {dist.get_rank()}")
        return probe(y) + z, names

    return exchange(batch())


@functools.cache
def group_of_one():
    return dist.new_group([1])


@on_two_ranks(breaks=())
def each_group_has_its_own_graph(jit):
    @jit
    def total(x, group):
        if dist.get_rank(group) >= 0:
            dist.all_reduce(x, group=group)
            dist.broadcast(x, 1, group)
        return x * dist.get_world_size(group) + dist.group.WORLD.size()

    return [total(batch(), group) for group in (None, group_of_one(), dist.group.WORLD)]


@on_two_ranks(breaks=())
def functional_collectives(jit):
    @jit
    def f(x, group):
        gathered = functional.all_gather_tensor(probe(x), 1, group) * 2
        return functional.all_reduce(x, "sum", mesh()) + 1, gathered

    return f(batch(), dist.group.WORLD)


class SumForward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        dist.all_reduce(total := x.clone())
        return total

    @staticmethod
    def backward(ctx, grad):
        return grad


class SumBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        dist.all_reduce(total := grad.clone())
        return total


@on_two_ranks(backend="aot_eager", verify=True)
def collectives_inside_autograd_functions(jit):
    x = batch().requires_grad_()
    loss = jit(lambda x: SumForward.apply(SumBackward.apply(x * 2).sin()).square().sum())(x)
    loss.backward()
    return loss, x


@on_two_ranks()
def differentiable_collectives(jit):
    x = batch().requires_grad_()
    jit(lambda x: differentiable.all_reduce(probe(x) * 2).square().sum().backward())(x)
    return x


@as_it_is
def a_failure_repeats_no_collective():
    def scenario(jit):
        @jit
        def after(x, index):
            dist.all_reduce(x)
            return x[index]

        @jit
        def before(x, index):
            try:
                x = x[index]
            except IndexError:
                x = x[:1] * 0
            dist.all_reduce(x)
            return x

        x, index = batch(), torch.tensor([9 * dist.get_rank()])
        with contextlib.suppress(IndexError):
            after(x, index)
        return before(batch(), index)

    capture = compare_scenario(scenario)
    assert set(capture.breaks) == {"may-fail" if dist.get_rank() else "collective"}, capture


@on_two_ranks(backend="eager")
def a_collective_is_repeated_by_a_checkpoint(jit):
    def scaled(x):
        scale = x.detach().abs().sum()
        dist.all_reduce(scale)
        return (x / scale).sin()

    x = batch().requires_grad_()
    jit(lambda x: checkpoint(scaled, x, use_reentrant=False) * 2)(x).sum().backward()
    return x
