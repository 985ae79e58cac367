"""DTensors and tensor parallelism."""

import torch
import torch.distributed as dist
from rank_checks import batch, mesh, on_two_ranks, state_of
from torch import nn
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from differential import probe


def described(tensors):
    return [(each.to_local(), str(each.placements), each.shape, each.stride()) for each in tensors]


@on_two_ranks(breaks=(), compiles=2)
def dtensors_are_redistributed_in_the_graph(jit):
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
    weight = nn.Parameter(DTensor.from_local(batch(), mesh(), [Shard(0)]))
    f = jit(lambda x: probe(x @ weight.to_local()).sum())
    for index in range(2):
        f(batch(index)).backward()
    with torch.no_grad():
        return described([weight.grad])


def tensor_parallel():
    model = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 4))
    return parallelize_module(model, mesh(), {"0": ColwiseParallel(), "2": RowwiseParallel()})


@on_two_ranks(breaks=(), compiles=1)
def tensor_parallel_inference(jit):
    model = tensor_parallel()
    with torch.no_grad():
        return jit(lambda x: model(probe(x)) * 2)(torch.randn(3, 4))


@on_two_ranks()
def tensor_parallel_training(jit):
    model = tensor_parallel()
    jit(lambda x: probe(model(x) * 2).sum().backward())(torch.randn(3, 4))
    return state_of(model)


@on_two_ranks(breaks={"unsupported-arguments"})
def uneven_shards_on_two_dimensions(jit):
    grid = dist.init_device_mesh("cpu", (1, 2))

    @jit
    def f(x, scale):
        y = x.sin() * scale
        total = torch.linalg.vector_norm(y).full_tensor()
        return (y.T.redistribute(placements=[Shard(0), Shard(0)]), y + 1), total.item(), y.sum().item()

    results = [f(distribute_tensor(torch.randn(rows, 3), grid, [Replicate(), Shard(0)]), 1 / rows) for rows in (1, 5)]
    return [(described(tensors), numbers) for tensors, *numbers in results]
