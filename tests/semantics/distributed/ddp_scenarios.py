"""DistributedDataParallel."""

import contextlib

import torch
import torch.distributed as dist
from rank_checks import Net, batch, on_two_ranks, state_of, train
from torch import nn
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel as DDP


@on_two_ranks(breaks=(), compiles=1)
def ddp_around_a_traced_model(jit):
    return train(DDP(jit(Net(norm=True))))


@on_two_ranks(breaks={"data-parallel"}, compiles=1)
def a_traced_ddp_model(jit):
    return train(jit(DDP(Net(norm=True))))


@on_two_ranks(breaks={"data-parallel", "real-backward"}, compiles=5)
def a_traced_ddp_step(jit):
    return train(DDP(Net(norm=True, depth=1), gradient_as_bucket_view=True), jit, steps=4)


@on_two_ranks(backend="aot_eager")
def a_static_graph_with_a_compiled_backward(jit):
    return train(jit(DDP(Net(norm=True), static_graph=True)))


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
