"""FSDP2."""

import torch
from rank_checks import Net, batch, mesh, on_two_ranks, state_of, train
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.utils.checkpoint import checkpoint


def sharded(model, **options):
    for block in model.blocks:
        fully_shard(block, mesh=mesh(), **options)
    return fully_shard(model, mesh=mesh(), **options)


@on_two_ranks(breaks={"data-parallel"}, compiles=3)
def a_traced_fsdp_model(jit):
    return train(jit(sharded(Net(norm=True))))


@on_two_ranks(breaks={"data-parallel"}, compiles=3)
def sharded_layers_share_their_graphs(jit):
    return jit(sharded(Net(depth=8)))(batch())


class Checkpointed(Net):
    def forward(self, x):
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False)
        return x


@on_two_ranks(breaks={"data-parallel"}, backend="aot_eager")
def fsdp_with_checkpoints_and_mixed_precision(jit):
    model = Checkpointed()
    traced = jit(model)
    sharded(model, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
    traced(batch()).sum().backward()
    return state_of(model)


@on_two_ranks(breaks={"data-parallel"})
def checkpoints_inside_fsdp_are_captured(jit):
    model = Net(depth=1)
    model.blocks[0] = checkpoint_wrapper(model.blocks[0])
    jit(sharded(model))(batch()).sum().backward()
    return state_of(model)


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
    return train(sharded(Net(depth=1)), jit, steps=1, foreach=True)
