"""Serialises compiled graphs and loads them. The bytes hold machine code, so they are trusted like the program."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Sequence
from dataclasses import dataclass

from torch.fx import GraphModule

from tracer.backends.aot.backward import with_eager_backward
from tracer.backends.aot.eager_graph import EagerGraph, GraphSource
from tracer.backends.calling import CallingConvention, Run, adapt, chain
from tracer.backends.environment import gpus
from tracer.backends.inductor.stored_code import Bundle, StandaloneCode
from tracer.backends.script import forward_source


@dataclass(frozen=True)
class _Compiled:
    """The stored form of a graph that Inductor has compiled."""

    code: StandaloneCode | Bundle
    convention: CallingConvention
    uncompiled: EagerGraph
    gpus: tuple[str, ...] | None

    def load(self) -> Run:
        if self.gpus is not None and self.gpus != gpus():
            raise ValueError(f"the graph was compiled for other GPUs: {', '.join(self.gpus)}")
        return with_eager_backward(adapt(self.code.load(), self.convention), self.uncompiled)


@dataclass(frozen=True)
class _Chain:
    """The stored form of a graph that was compiled in parts."""

    source: str
    parts: Sequence[bytes]

    def load(self) -> Run:
        return chain(self.source, list(map(functools.cache(load_graph), self.parts)))


def dump_graph(
    code: StandaloneCode | Bundle, convention: CallingConvention, uncompiled: EagerGraph, on_gpu: bool
) -> bytes:
    return pickle.dumps(_Compiled(code, convention, uncompiled.storable(), gpus() if on_gpu else None))


def dump_source(module: GraphModule) -> bytes:
    """Serialises a graph that runs uncompiled."""
    return pickle.dumps(GraphSource(forward_source(module)))


def dump_chain(source: str, parts: Sequence[bytes]) -> bytes:
    """Serialises a graph that was compiled in parts. The arguments are those of `chain`, with each part dumped."""
    return pickle.dumps(_Chain(source, parts))


def load_graph(data: bytes) -> Run:
    """Loads the `run` of a CompiledGraph from what its `save` gave in a process with the same `environment_key`."""
    artifact = pickle.loads(data)
    if not isinstance(artifact, (_Compiled, _Chain, GraphSource)):
        raise ValueError("the data is not a compiled graph")
    return artifact.load()
