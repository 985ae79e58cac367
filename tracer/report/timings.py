"""Turns streams of times into settled figures, in bounded memory."""

from __future__ import annotations

import bisect
import math
from collections import Counter, defaultdict, deque
from dataclasses import dataclass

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

    def pairs_below(self, other: Median) -> tuple[int, int]:
        """In how many pairs of one time from each this one's is the lower, and how many pairs there are."""
        below = sum(bisect.bisect_left(self._sorted, seconds) for seconds in other._sorted)
        return below, len(self._sorted) * len(other._sorted)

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


class _LikeCalls:
    """The times of calls that do comparable work, keyed by whether they are eager's."""

    def __init__(self) -> None:
        self.forward, self.backward, self.whole = (defaultdict[bool, Median](Median) for _ in range(3))
        self._latest = 0.0

    def add(self, event: events.Timed) -> None:
        if event.is_backward:
            self.backward[event.is_eager].add(event.seconds)
            self.whole[event.is_eager].add(self._latest + event.seconds)
        else:
            self.forward[event.is_eager].add(event.seconds)
            self._latest = event.seconds

    @property
    def samples(self) -> int:
        return self.forward[False].count + self.forward[True].count

    @property
    def is_compared(self) -> bool:
        return bool(self.forward[False].count and self.forward[True].count)

    @property
    def has_backward(self) -> bool:
        return bool(self.backward[False].count and (self.backward[True].count or not self.is_compared))

    def seconds(self, is_eager: bool) -> float:
        return self.forward[is_eager].value + self.backward[is_eager].value * self.has_backward

    def pairs_won(self) -> tuple[int, int]:
        times = self.whole if self.has_backward else self.forward
        return times[False].pairs_below(times[True])


class CallTimes:
    """The times of one function's calls. Only like calls are compared, so training never meets evaluation."""

    def __init__(self) -> None:
        self._calls = Counter[events.SegmentInfo | None]()
        self._by_start = defaultdict[events.SegmentInfo | None, _LikeCalls](_LikeCalls)
        self._by_sizes = defaultdict[events.SegmentInfo | None, dict[object, _LikeCalls]](dict)

    def count(self, event: events.Returned) -> None:
        self._calls[event.start] += 1

    def add(self, event: events.Timed) -> None:
        self._by_start[event.start].add(event)
        if event.sizes in (sized := self._by_sizes[event.start]) or len(sized) < _WINDOW:
            sized.setdefault(event.sizes, _LikeCalls()).add(event)

    def _groups(self) -> list[tuple[float, _LikeCalls]]:
        """Groups of like calls, each with how many calls it stands for. Sizes tell them apart where they recur."""
        groups = []
        for start, pooled in self._by_start.items():
            sized = [like for like in self._by_sizes[start].values() if like.is_compared]
            samples = sum(like.samples for like in sized)
            if 2 * samples >= pooled.samples:
                groups += [(self._calls[start] * like.samples / samples, like) for like in sized]
            elif pooled.forward[False].count:
                groups.append((self._calls[start], pooled))
        return [group for group in groups if group[1].is_compared] or groups

    def settled(self) -> SettledCall | None:
        """The mean over all calls, each taken to last as long as the median of those like it."""
        groups = self._groups()
        if not (calls := sum(weight for weight, _ in groups)):
            return None
        traced, eager = (sum(weight * like.seconds(arm) for weight, like in groups) / calls for arm in (False, True))
        likes = [like for _, like in groups]
        samples, eager_samples = (sum(like.forward[arm].count for like in likes) for arm in (False, True))
        return SettledCall(
            seconds=traced,
            samples=samples,
            eager_seconds=eager if likes[0].is_compared else None,
            eager_samples=eager_samples,
            kinds=len(likes),
            has_backward=any(like.has_backward for like in likes),
            is_clear=_differ(likes),
        )


def _differ(likes: list[_LikeCalls]) -> bool:
    """Whether one side wins more pairs than by chance: Mann and Whitney's test, at two standard deviations."""
    counts = [(*like.pairs_won(), like.samples) for like in likes]
    won, pairs = sum(each[0] for each in counts), sum(each[1] for each in counts)
    deviation = math.sqrt(sum(count * (samples + 1) / 12 for _, count, samples in counts))
    return pairs > 0 and (won in (0, pairs) or abs(won - pairs / 2) > 2 * deviation)
