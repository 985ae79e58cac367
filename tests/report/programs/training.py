"""A training loop whose batch, flags and label change. It saves its own counts and times in `outside.json`."""

import json
import time
import types
from pathlib import Path

import torch

import tracer

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.GELU(), torch.nn.Linear(32, 1))
options = types.SimpleNamespace(clip=False, scale=False, label="a -> b")
steps = []


@tracer.trace
def step(x):
    model.zero_grad()
    y = model(x)
    if options.clip:
        y = y.clamp(max=1)
    if options.scale and options.label.startswith("a"):
        y = y * 2
    y.square().mean().backward()
    steps.append(None)
    time.sleep(0.002)
    tracer.graph_break()


def run(count, rows):
    for _ in range(count):
        x, began = torch.randn(rows, 16), time.perf_counter()
        step(x)
        seconds.append(time.perf_counter() - began)


seconds = []
run(3, 8)
run(20, 4)
run(1, 1)
options.clip = options.scale = True
run(1, 4)
options.label = "c -> d"
run(1, 4)
Path("outside.json").write_text(json.dumps({"steps": len(steps), "seconds": seconds}))
