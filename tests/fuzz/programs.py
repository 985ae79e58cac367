"""Expands the grammar into programs. Each statement grows from a seed, so that Hypothesis shrinks by dropping some."""

import dataclasses
import functools
import random
import re
import textwrap

from grammar import BREAKS, CHANGES, LEAVES, RULES
from hypothesis import strategies as st

PROGRAM_FILE = "<program>"
PARAMETERS = ("x", "y", "n", "m", "s", "a", "b", "d", "u", "o", "p", "slots", "stream")
_VARIABLES = "x, y, n, m, s, a, b, d, o, p, g, f, r, fuel"
_HOLE = re.compile(r"<(\w+)>")
_BLOCK = re.compile(r"( *)<(block|loop|part|function|generating)>")
_DEPTH = 3

# What a rule that holds this text needs of the place where it stands.
_NEEDS = {"break": "loop", "continue": "loop", "yield": "generator", "return <": "exit"}
_NEEDS |= dict.fromkeys(["f(<", "r = Resource", "g = <"], "top")

_PROGRAM = """
def program({parameters}):
    global SCALE
    g, f, r, fuel = counting(3), abs, None, 6
    try:
{body}
        return probe(x), y, n, s, a, b, d, o, p
    finally:
        kept.extend((g, f, r))
"""


@dataclasses.dataclass(frozen=True)
class Program:
    source: str
    changes: list[str]
    """One statement to run after each call but the last."""
    may_break: bool

    @functools.cached_property
    def code(self):
        return compile(self.source, PROGRAM_FILE, "exec")

    def __repr__(self):
        return self.source + "".join(f"# then: {change}\n" for change in self.changes)


class Writer:
    def __init__(self, seed, may_break):
        self.random = random.Random(seed)
        self.break_rate = 0.15 if may_break else 0

    def expand(self, kind, depth, place):
        rules = RULES.get(kind)
        if kind in BREAKS and depth > 0 and self.random.random() < self.break_rate:
            rules = BREAKS[kind]
        elif rules is None or depth <= 0 or (kind != "statement" and self.random.random() < 0.45):
            rules = LEAVES[kind]
        elif kind == "statement" and self.random.random() < 0.3:
            rules = [rule for rule in rules if "\n" in rule]
        rule = self.random.choice(rules)
        if not _fits(rule, place):
            return self.expand(kind, depth, place)
        if "top" not in place:  # What a local function gives is used as an int.
            rule = rule.replace("return <any>", "return <int>")
        # The body of a lambda is a function too, and must not call itself through `f`.
        place = place - {"top"} if rule.startswith("f = ") else place
        return "\n".join(self.fill(line, depth - 1, place) for line in rule.split("\n"))

    def fill(self, line, depth, place):
        if block := _BLOCK.fullmatch(line):
            return textwrap.indent(self.block(block[2], depth, place), block[1])
        return _HOLE.sub(lambda hole: self.expand(hole[1], depth, place), line)

    def block(self, kind, depth, place):
        opening, place = {
            "block": ([], place),
            "part": ([], place - {"loop", "exit"}),
            "loop": (["if (fuel := fuel - 1) < 0:\n    break"], place | {"loop"}),
            "function": ([], {"exit"}),
            "generating": ([], {"exit", "generator"}),
        }[kind]
        count = self.random.randint(1, 2)
        return "\n".join(opening + [self.expand("statement", depth, place) for _ in range(count)])

    def statement(self):
        """Most are protected, so that the program goes on after an error."""
        text = self.expand("statement", _DEPTH, {"top", "exit"})
        text = re.sub(r"( *)def (local|steps).*", rf"\g<0>\n\1    nonlocal {_VARIABLES}\n\1    global SCALE", text)
        if self.random.random() < 0.2:
            return text
        return f"try:\n{textwrap.indent(text, '    ')}\nexcept Exception as error:\n    log.append(error)"


def _fits(rule, place):
    if rule.startswith(("def ", "class ")):
        return "top" in place
    return all(need in place for text, need in _NEEDS.items() if re.search(rf"\b{re.escape(text)}", rule))


def write_program(seeds, changes, may_break):
    body = "\n".join(Writer(seed, may_break).statement() for seed in seeds)
    source = _PROGRAM.format(parameters=", ".join(PARAMETERS), body=textwrap.indent(body, " " * 8))
    return Program(source, changes, may_break)


programs = st.builds(
    write_program,
    st.lists(st.integers(0, 2**32), min_size=1, max_size=5, unique=True),
    st.lists(st.sampled_from(CHANGES), min_size=2, max_size=2),
    st.booleans(),
)
