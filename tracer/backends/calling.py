"""Calling conventions: adapts the way that a segment calls a graph to the way that compiled code is called."""

from __future__ import annotations

import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

Run = Callable[..., Sequence[Any]]


@dataclass(frozen=True)
class Packed:
    """An input that is made on each call: the float inputs at `positions`, as one float64 tensor."""

    positions: tuple[int, ...]
    device: torch.device


@dataclass(frozen=True)
class CallingConvention:
    """Says how to call compiled code, as plain data that can be stored with it. Positions count the job's inputs."""

    count: int
    arguments: tuple[int | Packed, ...]
    """Where each input of the compiled code comes from."""
    floats: tuple[int, ...] = ()
    """The results that the compiled code gives as 0-d tensors. Read any earlier, they would make a GPU wait."""
    unversioned: tuple[int, ...] = ()
    """The inputs that are written through `.data` alone, and so keep their version."""
    grad_on: bool = False
    """Whether the code was compiled with grad mode on, though the job is called with it off."""
    boxed: bool = False
    """Whether the code is Inductor's innermost function, which takes a list and leaves the steps below to `adapt`."""
    written: tuple[int, ...] = ()
    grad_off: bool = False
    autocast_off: bool = False


def adapt(call: Callable[..., Any], convention: CallingConvention) -> Run:
    """Wraps `call` to take the job's inputs. The wrapper is generated, so a call pays only for the steps it needs."""
    if convention == CallingConvention(convention.count, tuple(range(convention.count))):
        return call
    namespace: dict[str, Any] = {
        "call": call,
        "pack": _pack,
        "sources": convention.arguments,
        "increment_version": torch._C._increment_version,
        "versions_kept": torch.autograd._unsafe_preserve_version_counter,
        "set_grad_enabled": torch._C._set_grad_enabled,
        "DisableAutocast": torch._C._DisableAutocast,
    }
    exec(compile(_source(convention), "<call of a compiled graph>", "exec"), namespace)
    run: Run = namespace["run"]
    return run


def chain(source: str, parts: Sequence[Run]) -> Run:
    """Executes `source` and returns the `run` that it defines, which calls `parts` one after the other."""
    namespace: dict[str, Any] = {"parts": parts}
    exec(compile(source, "<parts of a compiled graph>", "exec"), namespace)
    return namespace.pop("run")


def _source(convention: CallingConvention) -> str:
    def names(positions: Sequence[int]) -> str:
        return ", ".join(f"x{position}" for position in positions)

    def indented(lines: list[str]) -> list[str]:
        return [f"    {line}" for line in lines]

    arguments = ", ".join(
        f"pack([{names(source.positions)}], sources[{index}].device)" if isinstance(source, Packed) else f"x{source}"
        for index, source in enumerate(convention.arguments)
    )
    call = f"call([{arguments}])" if convention.boxed else f"call({arguments})"
    body = [f"return {call}"]
    if convention.floats:
        reads = (f"results[{position}] = results[{position}].item()" for position in convention.floats)
        body = [f"results = list({call})", *reads, "return results"]
    if convention.autocast_off:
        body = ["with DisableAutocast():", *indented(body)]
    if convention.grad_off or convention.grad_on:
        switch, restore = (f"set_grad_enabled({mode})" for mode in (convention.grad_on, convention.grad_off))
        body = [switch, "try:", *indented(body), "finally:", f"    {restore}"]
    if convention.unversioned:
        body = [f"with versions_kept(({names(convention.unversioned)},)):", *indented(body)]
    if convention.written:
        body = [f"increment_version([{names(convention.written)}])", *body]
    return "\n".join([f"def run({names(range(convention.count))}):", *indented(body)])


def _pack(floats: list[float], device: torch.device) -> torch.Tensor:
    packed = torch.frombuffer(array.array("d", floats), dtype=torch.float64)
    return packed if device == _CPU else packed.to(device, non_blocking=True)


_CPU = torch.device("cpu")
