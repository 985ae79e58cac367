"""A compiled graph as bytes. They hold machine code, so they are as trusted as the program itself."""

from __future__ import annotations

import pickle
from dataclasses import dataclass

from tracer.backends.backward import with_eager_backward
from tracer.backends.calling import Convention, Run, adapt
from tracer.backends.environment import gpus
from tracer.backends.uncompiled import Uncompiled
from tracer.torch_compat.stored_code import Bundle, Program


@dataclass(frozen=True)
class _Artifact:
    code: Program | Bundle
    convention: Convention
    uncompiled: Uncompiled
    gpus: tuple[str, ...] | None


def dump_graph(code: Program | Bundle, convention: Convention, uncompiled: Uncompiled, on_gpu: bool) -> bytes:
    return pickle.dumps(_Artifact(code, convention, uncompiled.storable(), gpus() if on_gpu else None))


def load_graph(data: bytes) -> Run:
    """The `run` of the CompiledGraph whose `save` gave `data`, in a process with the same `environment_key`."""
    artifact = pickle.loads(data)
    if not isinstance(artifact, _Artifact):
        raise ValueError("the data is not a compiled graph")
    if artifact.gpus is not None and artifact.gpus != gpus():
        raise ValueError(f"the graph was compiled for other GPUs: {', '.join(artifact.gpus)}")
    return with_eager_backward(adapt(artifact.code.load(), artifact.convention), artifact.uncompiled)
