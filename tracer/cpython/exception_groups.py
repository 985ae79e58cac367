"""The intrinsics of `except*`."""

from __future__ import annotations

from typing import Any

from tracer.cpython.intrinsics import exception_matches


def split_group(exception: BaseException | None, classes: Any) -> tuple[Any, Any]:
    """The part of the exception that a clause handles, and the rest. Either may be None."""
    matches_whole = exception_matches(exception, classes)
    for cls in classes if isinstance(classes, tuple) else (classes,):
        if issubclass(cls, BaseExceptionGroup):
            raise TypeError("catching ExceptionGroup with except* is not allowed. Use except instead.")
    if isinstance(exception, BaseExceptionGroup):
        return (exception, None) if matches_whole else exception.split(classes)
    if exception is not None and matches_whole:
        return BaseExceptionGroup("", (exception,)), None
    return None, exception


def combine_raised(original: BaseException, outcomes: list[BaseException | None]) -> BaseException | None:
    """What leaves the statement, given what each clause raised and what none of them handled."""
    if not isinstance(original, BaseExceptionGroup):
        return outcomes[0] if outcomes else None
    raised: list[BaseException] = []
    kept: set[int] = set()
    for outcome in outcomes:
        if outcome is not None and _is_part_of(outcome, original):
            _collect_leaves(outcome, kept)
        elif outcome is not None:
            raised.append(outcome)
    reraised = BaseExceptionGroup.subgroup(original, lambda leaf: id(leaf) in kept)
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


def _collect_leaves(exception: BaseException, leaves: set[int]) -> None:
    if isinstance(exception, BaseExceptionGroup):
        for inner in exception.exceptions:
            _collect_leaves(inner, leaves)
    else:
        leaves.add(id(exception))
