"""A small GPT, whose whole training step is one graph: forward, backward, clipping, AdamW and the schedule."""

from __future__ import annotations

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import tracer


class GPTBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.norm1(x)).chunk(3, -1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(self.norm2(x))


class GPT(nn.Module):
    def __init__(self, vocabulary: int, width: int, depth: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(64, width)
        self.blocks = nn.Sequential(*(GPTBlock(width, heads=4) for _ in range(depth)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, vocabulary, bias=False)
        self.tokens.weight = self.head.weight

    def forward(self, ids: Tensor) -> Tensor:
        x = self.tokens(ids) + self.positions(torch.arange(ids.size(1), device=ids.device))
        return self.head(self.norm(self.blocks(x)))


class Training:
    def __init__(self, model: nn.Module, steps: int = 1000) -> None:
        self.model = model
        self.optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, eps=1e-6)
        self.scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(self.optimizer, T_max=steps)
        self.losses: list[float] = []

    def step(self, inputs: Tensor, targets: Tensor) -> None:
        self.optimizer.zero_grad()
        loss = F.cross_entropy(self.model(inputs).flatten(0, -2), targets.flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.scheduler.step()
        self.losses.append(loss.item())


def sample_batch(text: Tensor, batch: int = 16, length: int = 32) -> tuple[Tensor, Tensor]:
    """Pieces of the text, and the same pieces one token later."""
    positions = torch.randint(len(text) - length, (batch, 1)) + torch.arange(length)
    return text[positions], text[positions + 1]


def main(steps: int = 300) -> None:
    """Learns the bytes of this file."""
    torch.manual_seed(0)
    text = torch.tensor(list(Path(__file__).read_bytes()))
    training = Training(GPT(vocabulary=256, width=64, depth=2), steps)
    step = tracer.trace(training.step, fullgraph=True)
    for index in range(steps):
        step(*sample_batch(text))
        if index % 50 == 0:
            print(f"step {index:3}  loss {training.losses[-1]:.3f}")


if __name__ == "__main__":
    main()
