"""A tagger as it might be written for an experiment. docs/walkthrough.md takes it from three graph breaks to none."""

import time

import torch
from torch import nn

import tracer

TEMPERATURES = {0: 1.0, 1: 0.7, 2: 0.5}


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.mix = nn.LayerNorm(width), nn.Linear(width, width)

    def forward(self, x):
        update = self.mix(self.norm(x)).relu()
        if update.mean() > 0.25:
            update = update / 2
        return x + update


class Tagger(nn.Module):
    def __init__(self, width=32, depth=4):
        super().__init__()
        self.embed = nn.Embedding(100, width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(depth)))
        self.domain, self.tags = nn.Linear(width, 3), nn.Linear(width, 9)

    def forward(self, tokens):
        self.last_call = time.time()
        x = self.blocks(self.embed(tokens))
        domain = self.domain(x.mean((0, 1))).argmax()
        logits = self.tags(x) / TEMPERATURES[domain.item()]
        tags = torch.distributions.Categorical(logits=logits)
        return tags.entropy().mean()


torch.manual_seed(0)
model = tracer.trace(Tagger())
for length in (12, 12, 20, 16, 24):
    tokens = torch.randint(100, (8, length))
    print(f"entropy {model(tokens):.3f}")
