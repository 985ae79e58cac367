"""Lets an error in one of Inductor's C++ kernels reach Python from any thread.

An exception that leaves a block of OpenMP ends the process. So with more than one thread, an index out of range would
abort the program where eager mode raises. Here each block catches what it throws, and the kernel throws it again.
"""

from __future__ import annotations

import re

FAILURE_CLASS = """
#include <atomic>
#include <exception>

struct Failure {
    std::atomic<bool> happened{false};
    std::exception_ptr first;
    void record() { if (!happened.exchange(true)) first = std::current_exception(); }
    void rethrow() { if (first) std::rethrow_exception(first); }
};
"""

_THROWS = re.compile(r"TORCH_CHECK|\bthrow\b")
_REGION = re.compile(r"#pragma omp parallel\b(?! for)")
_SHARED_WORK = re.compile(r"#pragma omp (?:single|for)\b(?:.*collapse\((\d+)\))?")


def with_errors_carried(kernel: str) -> str:
    """Rewrites `kernel` to catch errors inside its OpenMP blocks and rethrow them outside.

    This relies on Inductor writing each brace on a line of its own, and indenting the two of a pair alike.
    """
    if not _THROWS.search(kernel):
        return kernel
    lines = kernel.split("\n")
    edited = list(lines)
    for number, line in enumerate(lines):
        if _REGION.match(line.strip()):
            _, end = _block(lines, number, depth=1)
            edited[number] = "{ Failure failure;\n" + line
            edited[end] += " failure.rethrow(); }"
        elif work := _SHARED_WORK.match(line.strip()):
            start, end = _block(lines, number, depth=int(work[1] or 1))
            edited[start] += " if (!failure.happened.load(std::memory_order_relaxed)) try {"
            edited[end] = "} catch (...) { failure.record(); }" + lines[end]
    return "\n".join(edited)


def _block(lines: list[str], directive: int, depth: int) -> tuple[int, int]:
    """The lines of the braces of the block that lies `depth` levels into the statement after `directive`."""
    start = directive
    for _ in range(depth):
        start = next(number for number in range(start + 1, len(lines)) if lines[number].strip() == "{")
    return start, lines.index(lines[start].replace("{", "}"), start)
