"""The ways in which opcodes and builtins of the same name differ between Pythons."""

from __future__ import annotations

import sys

_MINOR = sys.version_info.minor

COMPARISON_SHIFT = {11: 0, 12: 4}.get(_MINOR, 5)
"""How many low bits of COMPARE_OP's argument are flags."""
COMPARISON_TO_BOOL = 16 if _MINOR >= 13 else 0
"""The flag with which COMPARE_OP also takes the truth of its result."""
LOAD_ATTR_LOADS_METHODS = _MINOR >= 12
LOOPS_HAVE_END_OPCODES = _MINOR >= 12
"""Whether END_FOR and END_SEND drop the iterator, rather than FOR_ITER and SEND themselves."""
END_FOR_POPS = 2 if _MINOR == 12 else 1
NULL_IS_ABOVE_CALLEE = _MINOR >= 13
FUNCTION_ATTRIBUTES_FOLLOW = _MINOR >= 13
"""Whether SET_FUNCTION_ATTRIBUTE opcodes take the place of MAKE_FUNCTION's flags."""
UNPACKED_CALL_HAS_KEYWORD_PLACE = _MINOR >= 14
"""Whether CALL_FUNCTION_EX finds NULL on top when there are no keywords, rather than having a flag."""
EXIT_METHOD_ENTRIES = 2 if _MINOR >= 14 else 1
"""How many stack entries `__exit__` takes during a `with` block."""
ANNOTATIONS_ARE_LAZY = _MINOR >= 14
UNPACK_ERROR_TELLS_LENGTH = _MINOR >= 14
WITH_ERROR_NAMES_METHOD = _MINOR >= 14
NOT_A_CLASS_PATTERN = "called match pattern must be a " + ("class" if _MINOR >= 12 else "type")
CLOSE_GIVES_RESULT = _MINOR >= 13
"""Whether `generator.close()` gives what the generator returns."""
CONVERTS_STOP_BEFORE_START = _MINOR == 11
"""Whether a StopIteration that is thrown into a generator that hasn't started becomes a RuntimeError."""
UNSET_SLOT_ERROR_NAMES_MODULE = _MINOR >= 13
HASH_ERROR_NAMES_USE = _MINOR >= 14
FRAMES_KEEP_THEIR_LOCALS = _MINOR < 13
"""Whether `locals()` gives the same dict each time."""


def _wrapper_has_traceback() -> bool:
    try:
        raise KeyError
    except* KeyError as group:
        entry = group.__traceback__
    return entry is not None


WRAPPER_HAS_TRACEBACK = _wrapper_has_traceback()
"""Whether the group that `except*` puts around a lone exception has a traceback. Patch releases differ in that."""
