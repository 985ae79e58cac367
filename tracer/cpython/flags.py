"""The bits of `type.__flags__`, from CPython's object.h."""

IMMUTABLE_TYPE = 1 << 8
HEAP_TYPE = 1 << 9
HAS_CACHED_LOOKUPS = 1 << 19
MATCHES_SELF = 1 << 22
BUILTIN_BASES = 0xFF << 24
"""One bit each for the subclasses of int, list, tuple, bytes, str, dict, BaseException and type."""


def is_immutable(cls: type) -> bool:
    return bool(cls.__flags__ & IMMUTABLE_TYPE)
