"""The intrinsics of `except*`, and the splitting of groups in Python."""

from __future__ import annotations

import sys
from types import TracebackType
from typing import Any

from tracer.cpython.intrinsics import exception_matches
from tracer.cpython.versions import WRAPPER_HAS_TRACEBACK


def split_group(exception: BaseException | None, classes: Any) -> tuple[Any, Any]:
    """The part of the exception that a clause handles, and the rest. Either may be None."""
    matches_whole = exception_matches(exception, classes)
    for cls in classes if isinstance(classes, tuple) else (classes,):
        if issubclass(cls, BaseExceptionGroup):
            raise TypeError("catching ExceptionGroup with except* is not allowed. Use except instead.")
    if isinstance(exception, BaseExceptionGroup):
        return (exception, None) if matches_whole else exception.split(classes)
    if exception is not None and matches_whole:
        wrapper = BaseExceptionGroup("", (exception,))
        if WRAPPER_HAS_TRACEBACK:
            start_traceback(wrapper)
        return wrapper, None
    return None, exception


def start_traceback(wrapper: BaseException) -> None:
    """Gives the group a traceback entry for the frame that has called `split_group`."""
    frame = sys._getframe(2)
    wrapper.__traceback__ = TracebackType(None, frame, frame.f_lasti, frame.f_lineno)


def combine_raised(original: BaseException, outcomes: list[BaseException | None]) -> BaseException | None:
    """The exception that leaves a `try` with `except*`, given what each clause raised and what none of them handled."""
    if not isinstance(original, BaseExceptionGroup):
        return outcomes[0] if outcomes else None
    raised: list[BaseException] = []
    kept: list[BaseException] = []
    for outcome in outcomes:
        if outcome is not None and _is_part_of(outcome, original):
            _collect_leaves(outcome, kept)
        elif outcome is not None:
            raised.append(outcome)
    reraised = subgroup(original, lambda leaf: any(leaf is each for each in kept), True)
    if reraised is not None:
        raised.append(reraised)
    if len(raised) > 1:
        return BaseExceptionGroup("", raised)
    return raised[0] if raised else None


def _is_part_of(part: BaseException, whole: BaseException) -> bool:
    return (
        part.__traceback__ is whole.__traceback__
        and part.__cause__ is whole.__cause__
        and part.__context__ is whole.__context__
    )


def _collect_leaves(exception: BaseException, leaves: list[BaseException]) -> None:
    if isinstance(exception, BaseExceptionGroup):
        for inner in exception.exceptions:
            _collect_leaves(inner, leaves)
    else:
        leaves.append(exception)


def split(exception: BaseException, condition: Any, is_function: bool, wants_rest: bool = True) -> tuple[Any, Any]:
    """`BaseExceptionGroup.split`. The condition is a function, or what an `except` clause takes."""
    if condition(exception) if is_function else exception_matches(exception, condition):
        return exception, None
    if not isinstance(exception, BaseExceptionGroup):
        return None, exception if wants_rest else None
    matched, rest = [], []
    for member in exception.exceptions:
        matching_part, other_part = split(member, condition, is_function, wants_rest)
        if matching_part is not None:
            matched.append(matching_part)
        if other_part is not None:
            rest.append(other_part)
    return _part_of(exception, matched), _part_of(exception, rest)


def subgroup(group: BaseException, condition: Any, is_function: bool) -> Any:
    return split(group, condition, is_function, False)[0]


def _part_of(group: Any, members: list[BaseException]) -> Any:
    if not members:
        return None
    part = group.derive(members)
    if not isinstance(part, BaseExceptionGroup):
        raise TypeError("derive must return an instance of BaseExceptionGroup")
    if group.__traceback__ is not None:
        part.__traceback__ = group.__traceback__
    part.__context__ = group.__context__
    part.__cause__ = group.__cause__
    if hasattr(group, "__notes__"):
        part.__notes__ = list(group.__notes__)
    return part
