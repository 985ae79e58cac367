"""Tells whether compiled code does what its graph does, allowing for rounding."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tracer.backends.calling import Run
from tracer.backends.job import Job, TrialRunFailed
from tracer.backends.journal import CallRecord, Replay, note_failure
from tracer.backends.verify.runs import GraphCall, Outcome, Perturbed, Recorder, observe
from tracer.ir.aliasing import has_memory, sharing_of
from tracer.ir.graph import devices_of, dtypes_of, facts_of_module, placeholders
from tracer.support.random_state import random_state_restored

_TOLERANCES = {torch.float64: 1e-8, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}
"""A difference of up to this share of a tensor's largest value needs no closer look. The coarsest dtype counts."""
_NOISE = {torch.float64: 2**-46, torch.float32: 2**-18, torch.float16: 2**-9, torch.bfloat16: 2**-6}
"""The relative noise, a few units in the last place, by which a perturbed run moves each result."""
_MARGIN = 4
"""Compiled code may be this many times as far from the precise values as eager mode, or a perturbed run, is."""
_CHUNK = 1 << 18


class Difference(NamedTuple):
    text: str
    result: int | None = None
    """The position of the result that differs, if it is one."""


class Comparison:
    """Compares compiled code with a reference run of the uncompiled graph.

    The constructor makes the reference run, and raises TrialRunFailed if that fails. Custom operators run only then,
    and not even then if their `custom_calls` are given.
    """

    def __init__(self, job: Job, copies_all: bool = False, custom_calls: Sequence[CallRecord] = ()) -> None:
        self._run, facts = job.module, facts_of_module(job.module)
        gpus = [device for device in devices_of(job.module.graph) if device.type == "cuda"]
        self._graph_call = GraphCall(
            job.inputs,
            [node.name for node in placeholders(job.module.graph)],
            range(len(job.inputs)) if copies_all else sorted(job.written),
            [torch.device("cpu"), *gpus] if facts.draws else [],
            facts,
        )
        dtypes = {dtype.to_real() for dtype in dtypes_of(job.module)}
        if torch._C._is_any_autocast_enabled():  # It may be used inside an operator, and appear in no result.
            dtypes.add(torch.bfloat16)
        self._dtype = max(dtypes & _TOLERANCES.keys(), key=_TOLERANCES.__getitem__, default=torch.float64)
        recorder = Recorder(lambda each: each.is_custom, self._graph_call, custom_calls)
        try:
            with recorder if facts.is_custom else contextlib.nullcontext():
                self._expected = observe(self._run, self._graph_call)
        except Exception as error:
            note_failure([*custom_calls, *recorder.entries])
            raise TrialRunFailed(f"{type(error).__name__}: {error}") from None
        self.custom_calls = [*custom_calls, *recorder.entries]

    def difference(self, run: Run, has_eager_draws: bool = True, may_widen: bool = True) -> Difference | None:
        """The first difference of `run` from the reference, or None.

        `may_widen` says whether there is memory for a run in float64.
        """
        with self.replay():
            actual = observe(run, self._graph_call)
        if found := _difference_in_form(actual, self._expected):
            return found
        draws_differ = actual.generators != self._expected.generators
        if draws_differ and has_eager_draws:
            return Difference("it leaves the random generator in another state")
        wanted = self._values(self._expected)
        doubtful = {
            name: got
            for name, got in self._values(actual).items()
            if _distance(got, wanted[name]) > _TOLERANCES[self._dtype] * _magnitude(wanted[name])
        }
        del actual
        return self._judge(doubtful, wanted, draws_differ, may_widen) if doubtful else None

    def _judge(
        self, doubtful: dict[str, Any], wanted: dict[str, Any], redraws: bool, widens: bool
    ) -> Difference | None:
        """Reports the first of the `doubtful` values that is further from the precise one than rounding explains."""
        entries = self._entries()
        dtype = torch.float64 if widens else None
        precise = self._perturbed(Perturbed(entries, dtype)) if widens else None
        if precise is None:
            dtype, precise = None, wanted
        spreads = dict.fromkeys(doubtful, 0.0)
        for other in self._other_runs(wanted, entries, dtype, redraws):
            for name in list(doubtful):
                spreads[name] = max(spreads[name], _distance(other[name], precise[name]))
                allowed = _MARGIN * spreads[name] + _TOLERANCES[self._dtype] * _magnitude(wanted[name])
                if _distance(doubtful[name], precise[name]) <= allowed or (
                    spreads[name] and not _is_inexact(wanted[name])
                ):
                    del doubtful[name]
            if not doubtful:
                return None
        name, got = next(iter(doubtful.items()))
        error, size = _distance(got, wanted[name]), _magnitude(wanted[name], exact_too=True)
        text = f"{name} is off by as much as {error:.3g}, among values of up to {size:.3g}"
        return Difference(text, int(name.split()[1]) if name.startswith("result") else None)

    def _other_runs(
        self, wanted: dict[str, Any], entries: list[CallRecord], dtype: Any, redraws: bool
    ) -> Iterator[Any]:
        """Yields the values of other valid runs, whose spread shows how far a correct result may be off."""
        yield wanted
        if redraws:
            with random_state_restored(self._graph_call.drawn_on), self.replay():
                for device in self._graph_call.drawn_on:
                    torch.rand(7, device=device)
                other = self._values(observe(self._run, self._graph_call))
            yield other
        for phase in range(2):
            for noise in (_NOISE[self._dtype], -_NOISE[self._dtype]):
                yield self._perturbed(Perturbed(entries, dtype, noise, phase), dtype is not None) or wanted

    def _entries(self) -> list[CallRecord]:
        """The calls to replay: custom operators, and random ones, which would draw other numbers in another dtype."""
        recorder = Recorder(lambda facts: facts.draws, self._graph_call, self.custom_calls)
        if self._graph_call.facts.draws:
            with recorder:
                observe(self._run, self._graph_call)
        return [*self.custom_calls, *recorder.entries]

    def _perturbed(self, mode: Perturbed, widens: bool = True) -> dict[str, Any] | None:
        """The values of a run under `mode`, or None if the graph can't run so, as when it reads a float's bits."""
        try:
            with mode:
                values = self._values(observe(self._run, self._graph_call, mode.prepare if widens else None))
        except Exception:
            return None
        shapes = [getattr(value, "shape", None) for value in values.values()]
        same = shapes == [getattr(value, "shape", None) for value in self._values(self._expected).values()]
        return values if same else None

    def replay(self) -> Any:
        """The context for a run whose custom calls have been made already."""
        return Replay(self.custom_calls) if self.custom_calls else contextlib.nullcontext()

    def _values(self, outcome: Outcome) -> dict[str, Any]:
        """Results, inputs afterwards and gradients, by what a message calls them."""
        names = self._graph_call.names
        values = {f"result {index}": result for index, result in enumerate(outcome.results)}
        values |= {f"the input `{names[at]}` afterwards": outcome.inputs[at] for at in self._graph_call.written}
        for at, like in self._expected.gradients.items():
            gradient = outcome.gradients.get(at)
            values[f"the gradient of `{names[at]}`"] = torch.zeros_like(like) if gradient is None else gradient
        return values


def _difference_in_form(actual: Outcome, expected: Outcome) -> Difference | None:
    if len(actual.results) != len(expected.results):
        return Difference(f"it gives {len(actual.results)} results where it should give {len(expected.results)}")
    sharing = zip(*(sharing_of(each.inputs, each.results) for each in (actual, expected)), strict=True)
    triples = zip(actual.results, expected.results, sharing, strict=True)
    for index, (got, wanted, sharers) in enumerate(triples):
        if _kind(got) != _kind(wanted):
            return Difference(f"result {index} is {_kind(got)} where it should be {_kind(wanted)}", index)
        if _strides(got) != _strides(wanted):
            return Difference(
                f"result {index} has strides {got.stride()} where it should have {wanted.stride()}", index
            )
        if sharers[0] != sharers[1]:
            return Difference(f"result {index} shares memory with other tensors than it should", index)
    return None


def _kind(value: Any) -> str:
    if not isinstance(value, Tensor):
        return f"of type {type(value).__name__}"
    return f"a {value.dtype} tensor of shape {list(value.shape)} on {value.device}"


def _strides(value: Any) -> list[int]:
    """The strides of `value`, but for those of dimensions of size 1, which mean nothing."""
    return (
        [step for step, size in zip(value.stride(), value.shape, strict=True) if size > 1] if has_memory(value) else []
    )


def _is_inexact(value: Any) -> bool:
    return value.is_floating_point() or value.is_complex() if isinstance(value, Tensor) else isinstance(value, float)


def _chunks(value: Any) -> Iterator[Tensor]:
    """Yields the elements of `value` in chunks, on the CPU and in the widest dtype of their kind."""
    if not isinstance(value, Tensor):
        if isinstance(value, (int, float)):
            yield torch.tensor([value], dtype=torch.float64, device="cpu")
    elif value.numel() and not value.is_meta:
        dtype = torch.complex128 if value.is_complex() else torch.float64 if value.is_floating_point() else torch.int64
        for chunk in value.detach().to_dense().reshape(-1).split(_CHUNK):
            yield chunk.cpu().to(dtype)


def _magnitude(value: Any, exact_too: bool = False) -> float:
    if not (_is_inexact(value) or exact_too):
        return 0.0
    return max((float(chunk.abs().nan_to_num(0, 0).max()) for chunk in _chunks(value)), default=0.0)


def _distance(value: Any, other: Any) -> float:
    """The largest difference. It is infinite if only one of them has NaN somewhere."""
    distance = 0.0
    for first, second in zip(_chunks(value), _chunks(other), strict=True):
        differs = (first != second) & ~(first.isnan() & second.isnan())
        if differs.any():
            gaps = (first - second)[differs].abs().double().nan_to_num(math.inf, math.inf)
            distance = max(distance, float(gaps.abs().max()))
    return distance
