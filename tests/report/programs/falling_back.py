"""A step that exceeds its limit of compilations. It saves the time of its plain calls in `outside.json`."""

import json
import time
import warnings
from pathlib import Path

import torch

import tracer

warnings.simplefilter("ignore", tracer.TracerWarning)
seconds = []


@tracer.trace(backend="eager", recompile_limit=2)
def step(x, name):
    x = getattr(x, name)()
    if not torch.compiler.is_compiling():
        began = time.perf_counter()
        time.sleep(0.05)
        seconds.append(time.perf_counter() - began)
    return x


for name in ("sin", "cos", "tan", "exp", "abs", "neg"):
    step(torch.ones(4), name)
Path("outside.json").write_text(json.dumps(seconds))
