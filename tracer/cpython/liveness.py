"""Which of a frame's variables still matter at an instruction."""

from __future__ import annotations

import weakref

from tracer.cpython.flow import successors
from tracer.cpython.instructions import Op, Routine

_READS_SLOT = frozenset({Op.LOAD, Op.LOAD_RAW, Op.MAKE_CELL, Op.LOAD_CELL, Op.STORE_CELL})

_live: weakref.WeakKeyDictionary[Routine, list[frozenset[int]]] = weakref.WeakKeyDictionary()


def live_slots(routine: Routine, pc: int) -> frozenset[int]:
    """The slots that may be read from instruction `pc` on, by exception handlers too. A store to a cell reads it."""
    table = _live.get(routine)
    if table is None:
        table = _live[routine] = _analyse(routine)
    return table[pc]


def _analyse(routine: Routine) -> list[frozenset[int]]:
    slots = range(len(routine.slot_names))
    if routine.reads_own_frame:
        return [frozenset(slots)] * len(routine.instructions)
    masks = _live_masks(routine)
    sets = {mask: frozenset(slot for slot in slots if mask >> slot & 1) for mask in set(masks)}
    return [sets[mask] for mask in masks]


def _live_masks(routine: Routine) -> list[int]:
    backwards = [(pc, each, successors(each, pc)) for pc, each in enumerate(routine.instructions)][::-1]
    masks = [0] * len(backwards)
    changed = True
    while changed:
        changed = False
        for pc, instruction, following in backwards:
            mask = 0
            for successor in following:
                mask |= masks[successor]
            if instruction.op is Op.STORE:
                mask &= ~(1 << instruction.arg)
            elif instruction.op in _READS_SLOT:
                mask |= 1 << instruction.arg
            if instruction.handler is not None:
                mask |= masks[instruction.handler.target]
            if mask != masks[pc]:
                masks[pc], changed = mask, True
    return masks
