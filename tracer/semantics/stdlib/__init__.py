"""Models of the standard library's native parts. Its Python parts are traced like any other code."""

from tracer.semantics.stdlib import (  # noqa: F401
    accessors,
    caches,
    contexts,
    copying,
    function_tools,
    heaps,
    iterator_tools,
    pure,
    randomness,
    references,
    system,
    type_hints,
)
