"""Turns streams of times into settled figures, in bounded memory."""

from __future__ import annotations

import bisect
from collections import defaultdict, deque
from dataclasses import dataclass, field

from tracer import events
from tracer.report.records import SettledCall

_WINDOW = 101


class Median:
    """The median of the latest times. The first counts only while it is alone, since it pays for warming up."""

    def __init__(self) -> None:
        self._latest: deque[float] = deque()
        self._sorted: list[float] = []
        self.count = 0

    def add(self, seconds: float) -> None:
        self.count += 1
        if self.count == 2 or len(self._latest) == _WINDOW:
            self._sorted.remove(self._latest.popleft())
        self._latest.append(seconds)
        bisect.insort(self._sorted, seconds)

    @property
    def value(self) -> float:
        middle = len(self._sorted) // 2
        return (self._sorted[middle] + self._sorted[~middle]) / 2 if self._sorted else 0.0


@dataclass
class Total:
    """A sum of times in which the first, which pays for warming up, is taken to be like the others."""

    count: int = 0
    first: float = 0.0
    others: float = 0.0

    def add(self, seconds: float) -> None:
        if self.count:
            self.others += seconds
        else:
            self.first = seconds
        self.count += 1

    @property
    def value(self) -> float:
        return self.others * self.count / (self.count - 1) if self.count > 1 else self.first


@dataclass
class _LikeCalls:
    """The calls that start with one segment. The times are keyed by whether they are eager's."""

    calls: int = 0
    forward: defaultdict[bool, Median] = field(default_factory=lambda: defaultdict(Median))
    backward: defaultdict[bool, Median] = field(default_factory=lambda: defaultdict(Median))

    @property
    def is_compared(self) -> bool:
        return bool(self.forward[False].count and self.forward[True].count)

    @property
    def has_backward(self) -> bool:
        return bool(self.backward[False].count and (self.backward[True].count or not self.is_compared))

    def seconds(self, is_eager: bool) -> float:
        return self.forward[is_eager].value + self.backward[is_eager].value * self.has_backward


class CallTimes:
    """The times of one function's calls. Only like calls are compared, so training never meets evaluation."""

    def __init__(self) -> None:
        self._by_start = defaultdict[events.SegmentInfo | None, _LikeCalls](_LikeCalls)

    def count(self, event: events.Returned) -> None:
        self._by_start[event.start].calls += 1

    def add(self, event: events.Timed) -> None:
        like = self._by_start[event.start]
        (like.backward if event.is_backward else like.forward)[event.is_eager].add(event.seconds)

    def settled(self) -> SettledCall | None:
        """The mean over all calls, each taken to last as long as the median of those like it."""
        compared = [like for like in self._by_start.values() if like.is_compared]
        timed = compared or [like for like in self._by_start.values() if like.forward[False].count]
        if not (calls := sum(like.calls for like in timed)):
            return None
        traced, eager = (sum(like.calls * like.seconds(arm) for like in timed) / calls for arm in (False, True))
        samples, eager_samples = (sum(like.forward[arm].count for like in timed) for arm in (False, True))
        has_backward = any(like.has_backward for like in timed)
        return SettledCall(traced, samples, eager if compared else None, eager_samples, has_backward)
