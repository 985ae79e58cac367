"""Chooses the fix to suggest: for a break by its reason and its file, for a recompilation by what changed."""

from __future__ import annotations

from tracer.events import Break, Change, ChangeKind
from tracer.reasons import CATALOGUE, hint_at

_FOR_CHANGES: dict[str, str] = {
    ChangeKind.SIZE: (
        "If this size varies, say so from the start: `trace(dynamic=True)`, or `tracer.mark_dynamic(tensor, dim)`."
    ),
    ChangeKind.SIZE_CONDITION: (
        "The code or an operator takes another way for this size, as it does for 0 and 1. "
        "One graph for each way is normal, as for a prompt and the tokens after it. "
        "To save it, pad the tensor, or drop a last batch that is short."
    ),
    ChangeKind.DIMENSIONS: (
        "Each number of dimensions needs its own graph. Give the tensor one form before the call, "
        "with `unsqueeze` or `reshape`."
    ),
    ChangeKind.LAYOUT: "Convert the tensor before the call, with `.to()` or `.contiguous()`.",
    ChangeKind.MODE: (
        "Training and evaluation need a graph each. If this switches by mistake, set it once before the first call."
    ),
    ChangeKind.ARGUMENTS: (
        "Each set of arguments needs its own graph. Pass the same arguments in the same way on every call."
    ),
    ChangeKind.HOOKS: (
        "Hooks are traced with the module. Register them before the first call, and leave them in place."
    ),
    ChangeKind.LENGTH: (
        "A loop over a container is unrolled, so each length needs its own graph. "
        "Stack the items into one tensor, or trace the body of the loop."
    ),
    ChangeKind.CREATED: "If the first call creates this, as with gradients, one recompilation is normal.",
    ChangeKind.NUMBER: (
        "A number that has changed becomes an input, so further values share the new graph unless they choose a branch "
        "or an item. To save this compilation, pass it as a tensor."
    ),
    ChangeKind.OTHER: (
        "A graph for each of a few cases does no harm. If there are many, keep this the same between calls."
    ),
}


def for_reason(slug: str) -> str:
    return CATALOGUE[slug].hint if slug in CATALOGUE else ""


def for_break(stop: Break) -> str:
    return hint_at(for_reason(stop.reason), stop.stack)


def for_change(change: Change) -> str:
    return _FOR_CHANGES.get(change.kind, _FOR_CHANGES[ChangeKind.OTHER])
