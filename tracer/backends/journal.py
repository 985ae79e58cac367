"""Records the results of custom operators, so that code can run a second time without calling them again.

A graph runs again as plain Python when it has failed, and its first run is repeated to check the compiled code.
"""

from __future__ import annotations

import dataclasses
import threading
import traceback
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from tracer.backends.calling import Run
from tracer.backends.job import Job
from tracer.ir.graph import copy_module, is_tensor, value_of
from tracer.ir.operator_facts import facts_of_node, is_custom, written_by
from tracer.support.random_state import RandomState, random_state_of, restore_random_state


class CallRecord(NamedTuple):
    """The record of one operator call. If it has neither an outcome nor an error, a replay calls the operator."""

    operator: str
    outcome: tuple[Any, list[Tensor]] | None = None
    """The result, and the arguments that were written to."""
    error: Exception | None = None
    generators: RandomState = ()
    """The states in which the call has left the random generators."""


def name_of(operator: Any) -> str:
    return str(getattr(operator, "overloadpacket", operator))


def copied(value: Any) -> Any:
    return tree_map_only(Tensor, Tensor.clone, value)


class Replay(TorchDispatchMode):
    """A dispatch mode that answers operator calls from `entries`, in order. Once those run out, calls are real."""

    supports_higher_order_operators = True

    def __init__(self, entries: Iterable[CallRecord]) -> None:
        super().__init__()
        self._entries: dict[str, deque[CallRecord]] = {}
        for entry in entries:
            self._entries.setdefault(entry.operator, deque()).append(entry)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        waiting = self._entries.get(name_of(func))
        entry = waiting.popleft() if waiting else CallRecord("")
        if entry.error is not None:
            raise entry.error
        if entry.outcome is None:
            return self.call(func, args, kwargs)
        restore_random_state(entry.generators)
        result, new_values = entry.outcome
        for tensor, values in zip(written_by(func, args, kwargs), new_values, strict=True):
            tensor.copy_(values)
        return self.replayed(func, args, result)

    def call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return func(*args, **kwargs)

    def replayed(self, func: Any, args: Any, result: Any) -> Any:
        returns = func._schema.returns
        if len(returns) == 1 and returns[0].alias_info is not None:
            return args[0]
        return copied(result)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Stops torch from importing Dynamo in order to hide this mode from it."""
        return False


class _Journal(threading.local):
    entries: list[CallRecord] | None = None
    """The records of the graph that is running."""
    drawn_on: Sequence[torch.device] = ()
    of_failure: Sequence[CallRecord] = ()


_journal = _Journal()
_library = torch.library.Library("tracer", "FRAGMENT")
_library.define("note_call(str name, str form, Tensor[] results, Tensor[] written) -> ()")


def _note_call(name: str, form: str, results: list[Tensor], written: list[Tensor]) -> None:
    if _journal.entries is not None:
        results = copied(results)
        result = {"none": None, "tensor": results and results[0], "list": results, "tuple": tuple(results)}.get(form)
        outcome = None if form == "unrecorded" else (result, copied(written))
        _journal.entries.append(CallRecord(name, outcome, generators=random_state_of(_journal.drawn_on)))


_library.impl("note_call", _note_call, "CompositeExplicitAutograd")
_library.impl("note_call", lambda *args: None, "Meta")
NOTE_CALL = torch.ops.tracer.note_call.default


def with_notes(job: Job) -> Job:
    """Returns `job` with a `note_call` node after each journaled call, which records that call's outcome."""
    if not any("is_journaled" in node.meta for node in job.module.graph.nodes):
        return job
    module = copy_module(job.module)
    for node in list(module.graph.nodes):
        if node.op == "call_module" or node.target is torch.autograd.grad:
            break  # It may call the same operators, and their entries would get out of step.
        if facts_of_node(node).is_custom:
            if "is_journaled" not in node.meta or not is_custom(node.target):
                break
            _add_note(node)
    module.recompile()
    return dataclasses.replace(job, module=module)


def _add_note(node: Node) -> None:
    graph, value = node.graph, value_of(node)
    is_group = not is_tensor(node) and isinstance(value, (list, tuple)) and all(map(is_tensor, value))
    form = "none" if value is None else "tensor" if is_tensor(node) else type(value).__name__ if is_group else ""
    with graph.inserting_before(node.next):
        if not (form and node.meta["fits_journal"]):
            arguments: tuple[Any, ...] = ("unrecorded", [], [])
        else:
            written = [node.all_input_nodes[position] for position in node.meta.get("written", ())]
            arguments = (form, node if is_group else [] if value is None else [node], written)
        graph.call_function(NOTE_CALL, (name_of(node.target), *arguments)).meta["value"] = None


def journaled(run: Run, drawn_on: Sequence[torch.device]) -> Run:
    """Wraps `run` so that, if it fails, `take_failure_records` gives the records of its custom operators."""

    def run_with_journal(*inputs: Any) -> Sequence[Any]:
        outer, entries = (_journal.entries, _journal.drawn_on), list[CallRecord]()
        _journal.entries, _journal.drawn_on = entries, drawn_on
        try:
            return run(*inputs)
        except Exception as error:
            note_failure([*entries, *_failed_call(error)])
            raise
        finally:
            _journal.entries, _journal.drawn_on = outer

    return run_with_journal


def _failed_call(error: Exception) -> list[CallRecord]:
    """The entry for the custom operator that has raised `error`, if one has."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_filename == torch._ops.__file__ and is_custom(operator := frame.f_locals.get("self")):
            return [CallRecord(name_of(operator), error=error)]
    return []


def note_failure(entries: Sequence[CallRecord]) -> None:
    _journal.of_failure = entries


def take_failure_records() -> Sequence[CallRecord]:
    entries, _journal.of_failure = _journal.of_failure, ()
    return entries
