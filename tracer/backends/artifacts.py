"""The stored forms of compiled graphs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tracer.backends.aot.backward import with_eager_backward
from tracer.backends.aot.eager_graph import EagerGraph
from tracer.backends.calling import CallingConvention, Run, adapt, chain
from tracer.backends.environment import gpus
from tracer.backends.inductor.stored_code import StoredCode
from tracer.backends.job import Artifact


class OtherGpus(Exception):
    """A stored graph is for the GPUs of another machine that shares the cache."""


@dataclass(frozen=True)
class InductorArtifact:
    """A graph that Inductor has compiled."""

    code: StoredCode
    convention: CallingConvention
    uncompiled: EagerGraph
    gpus: tuple[str, ...] | None

    def load(self) -> Run:
        if self.gpus is not None and self.gpus != gpus():
            raise OtherGpus(f"the graph was compiled for other GPUs: {', '.join(self.gpus)}")
        return with_eager_backward(adapt(self.code.load(), self.convention), self.uncompiled)


@dataclass(frozen=True)
class ChainArtifact:
    """A graph that was compiled in parts. `source` calls them by their positions."""

    source: str
    parts: Sequence[Artifact]

    def load(self) -> Run:
        return chain(self.source, [part.load() for part in self.parts])
