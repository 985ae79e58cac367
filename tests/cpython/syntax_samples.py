"""Functions that between them use all of Python's syntax. Each takes a list to which it logs what it sees."""

import collections
import dataclasses
import enum
import re
import sys
import warnings
import weakref

SAMPLES = []
counter = 0


def sample(function):
    SAMPLES.append(function)
    return function


class Manager:
    def __init__(self, log, suppress=False):
        self.log, self.suppress = log, suppress

    def __enter__(self):
        self.log.append("enter")
        return 7

    def __exit__(self, cls, error, traceback):
        self.log.append((cls, repr(error), traceback is None, repr(sys.exception())))
        return self.suppress


class Noisy:
    """Logs each operation, which shows their order."""

    def __init__(self, log, name):
        vars(self).update(log=log, name=name)

    def __repr__(self):
        return self.name


for _name in "add iadd radd matmul imatmul getitem setitem delitem setattr delattr lt neg pos invert call".split():

    def _method(self, *args, _name=_name, **kwargs):
        self.log.append((self.name, _name, repr(args), repr(kwargs)))
        return self

    setattr(Noisy, f"__{_name}__", _method)
Noisy.__bool__ = lambda self: self.log.append((self.name, "bool")) or self.name != "no"


@dataclasses.dataclass
class Point:
    x: int
    y: int


class Colour(enum.Enum):
    RED = 1


def echo(*args, **kwargs):
    return args, kwargs


def fail(error):
    raise error


@sample
def arithmetic(log):
    a, b = 17, 5
    log.append((a + b, a - b, a * b, a / b, a // b, a % b, a**b, a << b, a >> 1, a & b, a | b, a ^ b, -a, +a, ~a))
    a += b; a -= 1; a *= b; a //= 2; a %= 31; a **= 2; a <<= 2; a >>= 1; a &= 255; a |= 3; a ^= 9; a /= 2  # fmt: skip
    return a, a < b, a <= b, a == b, a != b, a > b, a >= b, a is b, a is not b, not a, 1 < b < 9, 1 < b < 3


@sample
def order_of_operations(log):
    a, b, no = Noisy(log, "a"), Noisy(log, "b"), Noisy(log, "no")
    a[b @ a] = -b
    a[+a:~b] += 1 + a
    a.field = b(a + b, key=a[1:2:3])
    a @= b
    del a[b], a.field, b[1:]
    return (a and no) or b, a < no < b, b if no else a, not a, [a + b, no and a, b + a]


@sample
def displays(log):
    a, b = [1, 2], {"k": 1}
    log.append((1 in a, 3 not in a, [1, 2, 3], {4, 5, 6}, {a[0], 9}, {*a, 3}, (*a, *"xy"), [0, *a, 5]))
    return {}, {"p": a, "q": 2, "r": b}, {a[0]: 1, a[1]: 2}, {**b, "z": 1, **collections.UserDict(u=1)}


@sample
def unpacking(log):
    a, (b, c), [d] = 1, "xy", iter([4])
    e, *f, g = range(5)
    *h, i = "z"
    () = []
    a, b, c = c, a, b
    return a, b, c, d, e, f, g, h, i


@sample
def strings(log):
    a, width = "é", 6
    return f"{a}", f"{a!r} {a!s:>{width}} {a!a:^9} {width:03d} {width=}", "%s-%r" % (a, width)


@sample
def calls(log):
    a, b = [1, 2], {"k": 1}
    log.append((echo(), echo(1, z=2), echo(*a), echo(**b), echo(0, *a, *a, y=1, **b), echo(*SAMPLES[:0])))
    return "a b".split(maxsplit=1), all(x for x in a), any(x > 5 for x in a), tuple(x for x in a)


@sample
def loops(log):
    for i in range(5):
        if i == 1:
            continue
        for j in "ab":
            if i == 2:
                break
            log.append(j)
        else:
            log.append("else")
    while (i := i - 1) is not None:
        if i < 2:
            break
    for k in [None, 1]:
        if k is None:
            continue
        return i, k


@sample
def comprehensions(log):
    x, scale = "outer", 2
    log.append([x * scale for x in range(3) if x for y in "ab"])
    log.append(({x: y for x, y in ["ab"]}, {z for z in "aa"}, [[p + q for p in "ab"] for q in "c"]))
    log.append([f() for f in [lambda: late for late in range(2)]])
    log.append(([counter for counter in range(2)], type(counter)))
    try:
        [1 / x for x in (1, 0)]
    except ZeroDivisionError:
        return x, [last := v for v in "ab"], last


@sample
def functions(log):
    total = 0

    def plain():
        "Text."

    @echo
    def decorated():
        pass

    def full(a: int, b=1, *, c: str = "c") -> list:
        nonlocal total
        total += a + b
        return log is not None

    full(1)
    log.append((full.__annotations__, full.__defaults__, full.__kwdefaults__, full.__qualname__, full.__module__))
    log.append(getattr(getattr(full, "__annotate__", None), "__qualname__", None))

    class Local(Point, metaclass=type):
        seen = total

    return total, plain.__doc__, (lambda *, k=2: k)(), Local.seen, Local.__qualname__


@sample
def global_variables(log):
    global temporary
    temporary = 1
    temporary += 1
    log.append(temporary)
    del temporary
    del temporary  # noqa: F821


@sample
def imports(log):
    import os.path as path
    import xml.dom
    from math import e, pi

    return path.__name__, xml.__name__, e, pi


@sample
def handlers(log):
    for error in KeyError(1), OSError, None:
        try:
            if error:
                raise error
        except (IndexError, KeyError) as caught:
            log.append((repr(caught), repr(sys.exception())))
            try:
                fail(TypeError())
            except TypeError as inner:
                log.append(repr(inner.__context__))
            log.append(repr(sys.exception()))
        except:
            log.append(repr(sys.exception()))
        else:
            log.append("else")
        finally:
            log.append(repr(sys.exception()))
    return caught  # noqa: F821


@sample
def reraising(log):
    try:
        try:
            fail(KeyError(1))
        except KeyError:
            raise ValueError(2)
    except ValueError:
        raise
    finally:
        log.append("finally")


@sample
def causes(log):
    try:
        raise KeyError from None
    except KeyError as error:
        log.append(error.__suppress_context__)
        raise ValueError(1) from OSError


@sample
def contexts(log):
    with Manager(log) as a, Manager(log, suppress=True):
        fail(KeyError(a))
    for i in range(2):
        with Manager(log):
            if i:
                return a
            continue


@sample
def error_through_context(log):
    with Manager(log):
        (
            log
            .missing()
        )  # fmt: skip


@sample
def exception_groups(log):
    try:
        raise KeyError(0)
    except* KeyError as group:
        log.append((repr(group), repr(sys.exception())))
    try:
        raise ExceptionGroup("all", [KeyError(1), ExceptionGroup("in", [OSError(2), ValueError(3)]), TypeError(4)])
    except* KeyError as group:
        log.append((repr(group), repr(sys.exception())))
    except* OSError:
        raise
    except* (ValueError, EOFError):
        raise IndexError(5)


@sample
def unmatched_exception_group(log):
    try:
        raise ExceptionGroup("all", [KeyError(1)])
    except* OSError:
        pass


@sample
def patterns(log):
    for subject in 1, "ab", [1, 2, 3], {"a": 1, "b": 2}, Point(0, 3), Point(1, 2), None, Colour.RED, 2.5, {}:
        match subject:
            case 1 | None:
                log.append("literal")
            case [first, *rest]:
                log.append((first, rest))
            case {"a": a, **others}:
                log.append((a, others))
            case Point(0, y=y) if y > 1:
                log.append(y)
            case str(text) | float(text):
                log.append(text)
            case Colour.RED as colour:
                log.append(colour)
            case _:
                log.append("other")


@sample
def deleted_cell(log):
    cell = 1
    log.append((lambda: cell)())  # noqa: F821
    del cell
    return cell  # noqa: F821


@sample
def own_frame(log):
    a, gone, cell = 1, 2, 3
    del gone
    log.append([0, sorted(locals()), eval("a + cell"), (lambda: cell)(), dir()])


@sample
def warning(log):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        warnings.warn("careful")
    return seen[0].filename, seen[0].lineno


@sample
def lifetime(log):
    point = Point(1, 2)
    reference = weakref.ref(point)
    echo(0, 1, [point], point.x or 1)
    del point
    return reference() is None


class Base:
    def method(self, *args):
        return "base", args


class Derived(Base):
    def method(self, log):
        bound = super()
        log.append((super().method(1), super(Derived, self).method(), bound.method(), super().method.__name__))

    def captured(self, log):
        return (lambda: type(self))(), super().method()


SAMPLES += [Derived().method, Derived().captured]


def _closures():
    empty = full = 1
    del empty

    @sample
    def free_variables(log):
        log.append(full)
        return empty  # noqa: F821


_closures()


def inner_generator(log):
    try:
        log.append((yield 1))
        yield 2
    except KeyError:
        try:
            yield "caught"
        except KeyError:
            return "gave up"
    finally:
        log.append("inner finally")
    return "result"


@sample
def generator(log):
    for i in range(2):
        try:
            log.append([i, (yield i), i])
        except KeyError:
            yield repr(sys.exception())
            log.append(repr(sys.exception()))
    return "done"


@sample
def delegation(log):
    with Manager(log):
        log.append(["held", (yield from inner_generator(log))])
    try:
        yield from [3, 4]
    except KeyError:
        yield 5


def define(source):
    namespace = dict(globals())
    exec(compile(source, "<sample>", "exec"), namespace)


_FAULTS = """
a, b = 1 | a, b = [1] | a, b = 1, 2, *"c" | a, b = iter("abc") | a, *b, c = [1] | a, b, *c = [] | *a, b = Colour.RED
[*5] | {*5} | {**5} | {**[(1, 2)]} | {[]: 1} | {[], log} | echo(*5) | echo(1, *5) | echo(**5) | len(*re.compile(""))
echo(a=1, **{"a": 2}) | echo(**{1: 2}) | Point(1, 2)(**None) | echo(**collections.UserDict(a=1), **{"a": 1})
raise | raise 5 | raise int | raise KeyError from 5 | assert not log | assert log, "text" | missing | del unset
unset += 1 | from math import missing | from collections import missing | import missing_module | from . import x
with 5: pass | with Point(1, 2): pass | with type("Half", (), {"__enter__": echo})(): pass | for x in 5: pass
with type("Late", (), {"__aenter__": echo, "__aexit__": echo})(): pass | 1 + "" | log[5] | 1 in 5
f"{log:3}" | log.x = 1 | del log[3] | yield from 5
try: 1 / 0\\nexcept (ZeroDivisionError, 5): pass | try: 1 / 0\\nexcept* ExceptionGroup: pass
match 1:\\n case echo(): pass | match 1:\\n case int(a, b): pass | match Point(1, 2):\\n case Point(1, x=1): pass
match Point(1, 2):\\n case Point(a, b, c): pass | match {1: 1, 2: 2}:\\n case {1: a, Colour.RED.value: b}: pass
"""
for _index, _fault in enumerate(re.split(r" \| |\n", _FAULTS.strip())):
    define(f"@sample\ndef fault_{_index}(log):\n    " + _fault.replace("\\n", "\n    "))
    SAMPLES[-1].__name__ = f"fault: {_fault}"

define("@sample\ndef long_expression(log):\n    a = 1\n    return " + " + ".join(["a"] * 200))

if sys.version_info >= (3, 12):
    define("""
@sample
def type_parameters(log):
    def generic[T: int, U: (int, str), *Ts, **P](x: T = 1) -> U: pass
    class Box[T]:
        size = 3
        type Inner = (size, int, log is None)
    type Alias[K] = list[K]
    return repr(generic.__type_params__), generic.__type_params__[0].__bound__, repr(Alias.__value__)
""")

if sys.version_info >= (3, 14):
    define("""
@sample
def templates(log):
    a = 1
    return repr(t"x{a}{a!r}y{a!s:>{a}}{a:3}"), repr(t"")
""")
