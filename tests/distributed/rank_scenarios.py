"""Scenarios that two ranks run together, and the program of one rank.

Each runs as plain Python on both ranks, traced on both, and then traced on one rank alone, which must keep in step
with the other. Usage: rank_scenarios.py RANK FOLDER [NAME ...]
"""

import contextlib
import datetime
import functools
import json
import sys
import traceback
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.checkpoint import checkpoint

import tracer
from differential import assert_same, compare_scenario, probe

SCENARIOS = {}


def as_it_is(check):
    """Registers a check that makes its own comparisons."""
    return SCENARIOS.setdefault(check.__name__, check)


def on_two_ranks(breaks=None, compiles=None, **options):
    """No probe may run outside a graph, and nothing may fall back.

    Args:
        breaks: The set of reasons that it breaks for.
        compiles: The most graphs that it may compile.
    """

    def register(scenario):
        def check():
            capture = compare_scenario(scenario, **options)
            assert not capture.fallbacks and ("backend" in options or not capture.probes_outside_graphs), capture
            assert breaks is None or set(capture.breaks) == set(breaks), capture
            assert compiles is None or capture.compilations <= compiles, capture
            jit = functools.partial(tracer.trace, **{"backend": "eager", **options}) if dist.get_rank() else untraced
            torch.manual_seed(0)
            assert_same(scenario(jit), capture.result)

        SCENARIOS[scenario.__name__] = check
        return scenario

    return register


def untraced(function):
    return function


def batch(step=0, rows=4):
    """Each rank has its own."""
    return torch.randn(rows, 4, generator=torch.Generator().manual_seed(10 * step + dist.get_rank()))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        return x + probe(self.linear(x)).tanh()


class Net(nn.Module):
    def __init__(self, norm=False, depth=2):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(depth))
        self.norm = nn.BatchNorm1d(4) if norm else nn.Identity()

    def forward(self, x, depth=None):
        for block in self.blocks[:depth]:
            x = block(x)
        return probe(self.norm(x)) * 2


def train(model, jit=untraced, steps=3, **options):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1, **options)

    @jit
    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, **options)
        optimizer.step()
        return loss.detach()

    return [step(batch(index)) for index in range(steps)], state_of(model)


def state_of(model):
    def local(tensor):
        return tensor.to_local() if hasattr(tensor, "to_local") else tensor

    with torch.no_grad():
        return [(local(each).detach().clone(), local(each.grad)) for each in (*model.parameters(), *model.buffers())]


# DistributedDataParallel


@on_two_ranks(breaks=(), compiles=1)
def ddp_around_a_traced_model(jit):
    return train(DDP(jit(Net(norm=True))))


@on_two_ranks(breaks={"data-parallel"}, compiles=1)
def a_traced_ddp_model(jit):
    return train(jit(DDP(Net(norm=True))))


@on_two_ranks(breaks={"data-parallel", "real-backward"}, compiles=5)
def a_traced_ddp_step(jit):
    return train(DDP(Net(norm=True), gradient_as_bucket_view=True), jit, steps=5)


@on_two_ranks(backend="aot_eager")
def a_ddp_step_through_aot_autograd(jit):
    return train(DDP(Net(norm=True), static_graph=True), jit)


@on_two_ranks(breaks={"data-parallel", "real-backward"})
def no_sync_accumulates_locally(jit):
    model, seen = DDP(Net()), []

    @jit
    def step(batches):
        for index, x in enumerate(batches):
            with model.no_sync() if index < len(batches) - 1 else contextlib.nullcontext():
                model(x).sum().backward()
            seen.append(model.module.blocks[0].linear.weight.grad.clone())

    for _ in range(2):
        step([batch(index) for index in range(3)])
    return seen


@on_two_ranks(backend="aot_eager")
def parameters_that_one_rank_or_none_uses(jit):
    model, states = DDP(Net(), find_unused_parameters=True), []

    @jit
    def step(x, depth):
        model.zero_grad()
        model(x, depth).sum().backward()

    for depth in (1, 1 + dist.get_rank(), 2):
        step(batch(), depth)
        states.append(state_of(model))
    return states


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 1), nn.Linear(4, 1)

    def forward(self, x):
        return self.first(x), self.second(x)


@on_two_ranks(backend="aot_eager")
def an_output_that_the_loss_ignores(jit):
    model = jit(DDP(TwoHeads(), find_unused_parameters=True))
    with model.no_sync():
        model(batch())[0].sum().backward()
    model(batch(1))[0].sum().backward()
    return state_of(model), list(model.state_dict())


@on_two_ranks()
def a_zero_redundancy_optimizer(jit):
    from torch.distributed.optim import ZeroRedundancyOptimizer

    model = DDP(Net(depth=1))
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0.1)
    step = jit(lambda x: (model(x).sum().backward(), optimizer.step(), optimizer.zero_grad()))
    return [step(batch(index)) for index in range(2)], state_of(model)


@on_two_ranks(breaks={"data-parallel", "real-backward"})
def a_step_traced_before_wrapping_then_sees_the_hooks(jit):
    net, calls = Net(), []
    step = jit(lambda model, x: model(x).sum().backward())
    step(net, batch())
    model = DDP(net)
    model.register_comm_hook(None, lambda state, bucket: calls.append(1) or doubled(bucket.buffer()))
    step(model, batch())
    # DDP's hooks are on the parameters, whichever way the forward goes.
    model.reducer.prepare_for_backward([])
    step(net, batch())
    return state_of(net), calls


def doubled(tensor):
    return dist.all_reduce(tensor, async_op=True).get_future().then(lambda future: future.value()[0] * 2)


@on_two_ranks()
def one_rank_recompiles_alone(jit):
    model = DDP(Net())

    @jit
    def step(x):
        loss = model(x).mean()
        loss.backward()
        total = loss.detach() * len(x)
        dist.all_reduce(total)
        return total

    return [step(batch(rows=4 + index * dist.get_rank())) for index in range(3)], state_of(model)


@on_two_ranks()
def ranks_with_uneven_inputs_join(jit):
    model = DDP(Net())
    step = jit(lambda x: model(x).sum().backward())
    with model.join():
        for index in range(1 + dist.get_rank()):
            step(batch(index))
    return state_of(model)


# FSDP2


def sharded(model, **options):
    from torch.distributed.fsdp import fully_shard

    for block in model.blocks:
        fully_shard(block, mesh=mesh(), **options)
    return fully_shard(model, mesh=mesh(), **options)


@functools.cache
def mesh():
    return dist.init_device_mesh("cpu", (2,))


@on_two_ranks(breaks={"data-parallel"}, compiles=3)
def a_traced_fsdp_model(jit):
    return train(jit(sharded(Net(norm=True))))


@on_two_ranks(breaks={"data-parallel"}, compiles=3)
def sharded_layers_share_their_graphs(jit):
    return jit(sharded(Net(depth=40)))(batch())


class Checkpointed(Net):
    def forward(self, x):
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False)
        return x


@on_two_ranks(backend="aot_eager")
def fsdp_with_checkpoints_and_mixed_precision(jit):
    from torch.distributed.fsdp import MixedPrecisionPolicy

    model = Checkpointed()
    traced = jit(model)
    sharded(model, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
    traced(batch()).sum().backward()
    return state_of(model)


@on_two_ranks(breaks={"data-parallel"})
def checkpoints_inside_fsdp_are_captured(jit):
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    model = Net(depth=1)
    model.blocks[0] = checkpoint_wrapper(model.blocks[0])
    jit(sharded(model))(batch()).sum().backward()
    return state_of(model)


@on_two_ranks(backend="eager")
def a_collective_is_repeated_by_a_checkpoint(jit):
    def scaled(x):
        scale = x.detach().abs().sum()
        dist.all_reduce(scale)
        return (x / scale).sin()

    x = batch().requires_grad_()
    jit(lambda x: checkpoint(scaled, x, use_reentrant=False) * 2)(x).sum().backward()
    return x


@on_two_ranks(backend="aot_eager")
def fsdp_around_traced_blocks(jit):
    model = Net()
    model.blocks = nn.ModuleList(map(jit, model.blocks))
    return train(sharded(model))


@on_two_ranks(breaks={"data-parallel", "real-backward"}, compiles=7)
def a_traced_fsdp_step(jit):
    return train(sharded(Net(depth=1)), jit, steps=4)


@on_two_ranks(breaks={"data-parallel", "real-backward"}, backend="aot_eager")
def an_fsdp_step_through_aot_autograd(jit):
    return train(sharded(Net(depth=1)), jit, foreach=True)


# Collectives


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
    from torch.distributed import _functional_collectives as functional

    @jit
    def f(x, group):
        gathered = functional.all_gather_tensor(x, 1, group) * 2
        return probe(functional.all_reduce(x, "sum", mesh()) + 1), gathered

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
    from torch.distributed.nn import functional

    x = batch().requires_grad_()
    jit(lambda x: functional.all_reduce(probe(x) * 2).square().sum().backward())(x)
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

    compare_scenario(scenario)


# DTensor


def described(tensors):
    return [(each.to_local(), str(each.placements), each.shape, each.stride()) for each in tensors]


@on_two_ranks(breaks=(), compiles=2)
def dtensors_are_redistributed_in_the_graph(jit):
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    @jit
    def f(x, weight):
        rows = DTensor.from_local(probe(x), weight.device_mesh, [Shard(0)])
        product = (rows @ weight).relu()
        total = DTensor.from_local(x, mesh(), [Partial()]).redistribute(placements=[Replicate()])
        weight.mul_(0.5)
        plain = product.redistribute(mesh(), [Replicate()]).to_local(), rows.sum().full_tensor(), product.size(0)
        return plain, [product, total, weight]

    results = []
    for placement in (Replicate(), Shard(1), Shard(1)):
        plain, tensors = f(batch(), DTensor.from_local(torch.randn(4, 4), mesh(), [placement]))
        results.append((plain, described(tensors), tensors[-1]._version))
    return results


@on_two_ranks(breaks=(), compiles=1)
def gradients_pass_through_to_local(jit):
    from torch.distributed.tensor import DTensor, Shard

    weight = nn.Parameter(DTensor.from_local(batch(), mesh(), [Shard(0)]))
    f = jit(lambda x: probe(x @ weight.to_local()).sum())
    for index in range(2):
        f(batch(index)).backward()
    with torch.no_grad():
        return described([weight.grad])


def tensor_parallel():
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    model = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 4))
    return parallelize_module(model, mesh(), {"0": ColwiseParallel(), "2": RowwiseParallel()})


@on_two_ranks(breaks=(), compiles=1)
def tensor_parallel_inference(jit):
    model = tensor_parallel()
    with torch.no_grad():
        return jit(lambda x: probe(model(x) * 2))(torch.randn(3, 4))


@on_two_ranks()
def tensor_parallel_training(jit):
    model = tensor_parallel()
    jit(lambda x: probe(model(x) * 2).sum().backward())(torch.randn(3, 4))
    return state_of(model)


def main(rank, folder, *names):
    """Writes each scenario's error, or null, as soon as it is known."""
    store = Path(folder, "store").as_uri()
    dist.init_process_group("gloo", store, datetime.timedelta(seconds=240), world_size=2, rank=int(rank))
    results = {}
    for name in names:
        try:
            SCENARIOS[name]()
            results[name] = None
        except Exception:
            results[name] = traceback.format_exc()
        Path(folder, f"rank{rank}.json").write_text(json.dumps(results))
        if results[name] is not None:
            sys.exit(1)  # The ranks may be out of step. The other one fails at once when this one is gone.
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
