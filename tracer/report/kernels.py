"""Finds the kernels in the modules that Inductor has generated, with their nodes and their times."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import linecache
import re
from collections.abc import Iterator, Sequence

from tracer.events import KERNEL_COMMENT, GeneratedCode, KernelsRan
from tracer.report.records import Kernel
from tracer.report.timings import Median

_COMMENT = re.compile(r"\s*" + KERNEL_COMMENT.format(name=r"(\S+)", numbers=r"\[([\d, ]*)\]"))
_DEFINITION = re.compile(r"(\w+) = async_compile\.(\w+)\(")
_NOISE_IN_NAMES = re.compile(r"^(extern_kernels|torch\.ops)\.|\.default$")
_GAP = "\n\n"


class KernelTimes:
    """The time of each line of generated code. A module is known by its text, which listings have too."""

    def __init__(self) -> None:
        self._by_file: dict[str, collections.defaultdict[int, Median]] = {}
        self._by_text: dict[str, collections.defaultdict[int, Median]] = {}

    def add(self, event: KernelsRan) -> None:
        if event.file not in self._by_file:
            text = "".join(linecache.getlines(event.file)).strip()
            self._by_file[event.file] = self._by_text.setdefault(text, collections.defaultdict(Median))
        for line, seconds in event.seconds.items():
            self._by_file[event.file][line].add(seconds)

    def of(self, code: GeneratedCode) -> dict[int, float]:
        return {line: times.value for line, times in self._by_text.get(code.text.strip(), {}).items()}


def joined(modules: Sequence[GeneratedCode], times: KernelTimes) -> tuple[str, list[Kernel]]:
    """The modules as one text, and the kernels in that."""
    kernels, offset = list[Kernel](), 0
    for module in modules:
        kernels += _kernels(module, times.of(module), offset)
        offset += (module.text + _GAP).count("\n")
    return _GAP.join(module.text for module in modules), kernels


def _kernels(module: GeneratedCode, seconds: dict[int, float], offset: int) -> list[Kernel]:
    """A generated kernel is listed once, however often it is called. A library's is listed for each call."""
    lines = ["", *module.text.split("\n")]
    definitions, found = _definitions(lines), dict[int, Kernel]()
    for name, numbers, line in _calls(lines):
        language, first, last = definitions.get(name, ("library", line, line))
        new = Kernel(_NOISE_IN_NAMES.sub("", name), language, offset + first, offset + last, [], 0, None)
        kernel = found.get(first, new)
        nodes = [names[number] for names in module.calls for number in numbers if number < len(names)]
        found[first] = dataclasses.replace(
            kernel,
            nodes=list(dict.fromkeys([*kernel.nodes, *nodes])),
            calls=kernel.calls + len(module.calls),
            seconds=(kernel.seconds or 0.0) + seconds[line] * len(module.calls) if line in seconds else kernel.seconds,
        )
    return list(found.values())


def _definitions(lines: list[str]) -> dict[str, tuple[str, int, int]]:
    """For each generated kernel, its language and the first and the last line of its source."""
    definitions = {}
    for number, line in enumerate(lines):
        if match := _DEFINITION.match(line):
            end = next((at for at in range(number + 1, len(lines)) if lines[at].startswith("'''")), number + 2)
            definitions[match[1]] = "Triton" if match[2] == "triton" else "C++", number + 1, end - 1
    return definitions


def _calls(lines: list[str]) -> Iterator[tuple[str, list[int], int]]:
    """Each call of a kernel: its name, the numbers of its nodes and its line."""
    comments = {number: match for number, line in enumerate(lines) if (match := _COMMENT.fullmatch(line))}
    for start, stop in itertools.pairwise([*comments, len(lines)]):
        comment = comments[start]
        call = re.compile(rf"\s*(\w+ = )?(torch\.ops\.)?{re.escape(comment[1])}[\w.]*\(")
        if line := next((at for at in range(start + 1, stop) if call.match(lines[at])), None):
            yield comment[1], [int(each) for each in re.findall(r"\d+", comment[2])], line
