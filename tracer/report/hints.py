"""Chooses the fix to suggest: for a break by its reason and its file, for a recompilation by what changed."""

from __future__ import annotations

import re

from tracer.events import Break
from tracer.reasons import CATALOGUE, hint_at

_FOR_CAUSES = {
    r"\.shape`: |\.shape\[\d+\]`: \d+ -> \d+$": (
        "If this size varies, say so from the start: `trace(dynamic=True)`, or `tracer.mark_dynamic(tensor, dim)`."
    ),
    r"\.shape\[": (
        "The code or an operator takes another way for this size, as it does for 0 and 1. "
        "Pad the tensor, so that the size stays on one side of the condition."
    ),
    r"\.(dtype|device|stride\(\d+\))`: ": "Convert the tensor before the call, with `.to()` or `.contiguous()`.",
    r"(^grad mode|^inference mode|autocast|\.training`|\.requires_grad`): ": (
        "Training and evaluation need a graph each. If this switches by mistake, set it once before the first call."
    ),
    r"^(positional|keyword) arguments: |^`kwargs` ": "Pass the same arguments in the same way on every call.",
    r"_hooks\)?`": "Hooks are traced with the module. Register them before the first call, and leave them in place.",
    r"^`len\(|(gained|lost) the key": (
        "A loop over a container is unrolled, so each length needs its own graph. "
        "Stack the items into one tensor, or trace the body of the loop."
    ),
    r": (None|absent) -> ": "If the first call creates this, as with gradients, one recompilation is normal.",
    r": -?[\d.e+-]+ -> -?[\d.e+-]+$": (
        "A number that has changed becomes an input, so further values share the new graph unless they choose a branch "
        "or an item. To save this compilation, pass it as a tensor."
    ),
}
"""Hints by a pattern for the text of `tracer.ir.guards.explain`. The first that matches holds."""
_FOR_OTHER_CAUSES = "A graph for each of a few cases does no harm. If there are many, keep this the same between calls."


def for_reason(slug: str) -> str:
    return CATALOGUE[slug].hint if slug in CATALOGUE else ""


def for_break(stop: Break) -> str:
    return hint_at(for_reason(stop.reason), stop.stack)


def for_recompilation(cause: str) -> str:
    return next((hint for pattern, hint in _FOR_CAUSES.items() if re.search(pattern, cause)), _FOR_OTHER_CAUSES)
