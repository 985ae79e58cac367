"""Stands in for Inductor where the disk cache is under test: a graph is stored as its Python source."""

import dataclasses
import math
import operator

import torch

from tracer import backends, events
from tracer.settings import Settings

_compile_graph = backends.compile_graph


def compile_graph(job, settings, on_mismatch=None, cache=None):
    compiled = _compile_graph(job, Settings(backend="eager"))
    return dataclasses.replace(compiled, save=lambda: Source(job.module.code))


class Source(str):
    def load(self):
        namespace = {"torch": torch, "math": math, "operator": operator, "device": torch.device, "inf": math.inf}
        exec(str(self), namespace)
        return lambda *inputs: namespace["forward"](None, *inputs)


def install(set_attribute=setattr):
    set_attribute(backends, "compile_graph", compile_graph)


def outcomes(function, *args):
    """The result of a call, and what the disk cache did for each segment that was new to the process."""
    found = []
    with events.listening(lambda event: isinstance(event, events.Compiled) and found.append(event.segment.storage)):
        return function(*args), found
