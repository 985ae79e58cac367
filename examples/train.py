"""A training loop with one graph break and a short last batch. The README pictures its report."""

import torch
from torch import nn

import tracer

torch.manual_seed(0)
blocks = [layer for _ in range(4) for layer in (nn.Linear(64, 64), nn.LayerNorm(64), nn.GELU())]
model = nn.Sequential(*blocks, nn.Linear(64, 10))
optimizer = torch.optim.AdamW(model.parameters())
features, labels = torch.randn(3000, 64), torch.randint(10, (3000,))


@tracer.trace
def step(x, y):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    if nn.utils.clip_grad_norm_(model.parameters(), 1.0).isfinite():
        optimizer.step()
    return loss.detach()


for epoch in range(3):
    losses = [step(x, y) for x, y in zip(features.split(64), labels.split(64), strict=True)]
    print(f"epoch {epoch}: loss {torch.stack(losses).mean():.3f}")
