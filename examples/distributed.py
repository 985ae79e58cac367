"""The GPT example on several processes, under DDP or FSDP2, with the whole step traced.

torchrun --standalone --nproc-per-node 2 -m examples.distributed [--fsdp]
"""

from __future__ import annotations

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import tracer
from examples.gpt import GPT, sample_batch


def join_the_other_ranks() -> torch.device:
    """One GPU for each rank if there are enough, and otherwise the CPU."""
    if torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]):
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
        dist.init_process_group("nccl")
        return device
    dist.init_process_group("gloo")
    return torch.device("cpu")


def shard(model: GPT, device: torch.device) -> nn.Module:
    mesh = dist.init_device_mesh(device.type, (dist.get_world_size(),))
    for module in (*model.blocks, model):
        fully_shard(module, mesh=mesh)
    return model


def train(model: nn.Module, device: torch.device, steps: int, backend: str) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

    @tracer.trace(backend=backend)
    def step(inputs: Tensor, targets: Tensor) -> float:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(inputs).flatten(0, -2), targets.flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        total = loss.detach().clone()
        dist.all_reduce(total)
        return total.item() / dist.get_world_size()

    text = torch.tensor(list(Path(__file__).read_bytes()))
    torch.manual_seed(dist.get_rank())
    for index in range(steps):
        loss = step(*(ids.to(device) for ids in sample_batch(text)))
        if dist.get_rank() == 0 and (index % 20 == 0 or index == steps - 1):
            print(f"step {index:3}  loss {loss:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fsdp", action="store_true", help="shard the model rather than copy it")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--backend", default="inductor")
    options = parser.parse_args()
    if "RANK" not in os.environ:
        parser.error("start this with torchrun")
    device = join_the_other_ranks()
    torch.manual_seed(0)
    model = GPT(vocabulary=256, width=64, depth=2).to(device)
    wrapped = shard(model, device) if options.fsdp else DistributedDataParallel(model)
    train(wrapped, device, options.steps, options.backend)
    # Gloo can deadlock if DDP is the last to let go of the group while a collective is being cleaned up.
    dist.barrier()
    del wrapped
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
