"""Functions, closures, loops, generators, exceptions, `with`, `match` and f-strings."""

import contextlib
import dataclasses
import inspect
import sys

import torch

from differential import case, probe

TOTAL = 0


def vec():
    return torch.tensor([1.0, -2.0, 3.0])


@case(whole=True)
def test_closures_share_a_cell(jit):
    @jit
    def f(x):
        total = x

        def add(y):
            nonlocal total
            total = probe(total) + y

        def read():
            return total

        add(1)
        early = read()
        add(x)
        return early, read()

    return f(vec())


@case(whole=True)
def test_closures_bind_late_and_defaults_early(jit):
    @jit
    def f(x):
        late = [lambda: x * i for i in range(3)]
        early = [lambda i=i: x * i for i in range(3)]
        return [probe(g()) for g in late + early]

    return f(vec())


@case(whole=True)
def test_returned_closure_keeps_working(jit):
    @jit
    def make(x):
        state = probe(x) * 2

        def step(by=1):
            nonlocal state
            state = state + by
            return state

        return step

    first, second = make(vec()), make(vec())
    return first(), first(10), second(), first.__name__


@case(whole=True)
def test_global_written_by_a_callee(jit):
    global TOTAL
    TOTAL = 1

    def bump():
        global TOTAL
        TOTAL *= 3

    @jit
    def f(x):
        before = probe(x) * TOTAL
        bump()
        return before + TOTAL

    return f(vec()), f(vec()), TOTAL


@case(whole=True)
def test_every_kind_of_parameter(jit):
    def g(a, b=2, /, c=3, *rest, d, e=5, **extra):
        return probe(a) * b + c + d + e, rest, extra

    @jit
    def f(x, *args, **kwargs):
        return g(x, d=1), g(x, *args, **kwargs), g(x, 4, c=0, d=2, a="not positional", b=None)

    return f(vec(), 7, 8, 9, 10, z=1, d=4, y=2)


@case(whole=True)
def test_bad_calls_raise_type_error(jit):
    def g(a, *, b):
        return a + b

    @jit
    def f(x):
        caught = []
        for args, kwargs in [((), {"b": 1}), ((x, x), {"b": 1}), ((x,), {"a": 1, "b": 1}), ((x,), {"c": 1})]:
            try:
                g(*args, **kwargs)
            except TypeError:
                caught.append(len(args))
        return probe(x), caught

    return f(vec())


@case(whole=True)
def test_comprehensions_and_their_scope(jit):
    @jit
    def f(x):
        i = "outer"
        grid = [probe(x) * i + j for i in range(3) for j in range(i) if j != 1]
        table = {name: last for name, t in zip("ab", grid) if (last := t * 2) is not None}
        return i, grid, table, last, sorted({n % 3 for n in range(7)})

    return f(vec())


@case(whole=True)
def test_unpacking_and_slice_assignment(jit):
    @jit
    def f(x):
        head, *middle, (left, right) = probe(x), 1, 2, 3, [x + 1, x + 2]
        middle[1:2] = [left, right]
        del middle[::3]
        return [*middle, head], {**{"a": 1, "b": 2}, "a": right}, middle[::-1]

    return f(vec())


@case(whole=True)
def test_loop_else_and_short_circuits(jit):
    @jit
    def f(x, limit):
        for i in range(4):
            if 0 < limit <= i:
                break
            x = probe(x) + i
        else:
            x = -x
        return x, limit and "set", limit or [], None if limit else 0

    return f(vec(), 0), f(vec(), 2)


@case(whole=True)
def test_list_grows_while_it_is_iterated(jit):
    @jit
    def f(x):
        queue = [(x, 0)]
        for value, depth in queue:
            if depth < 2:
                queue += [(probe(value) + 1, depth + 1), (value * 2, depth + 1)]
        return queue

    return f(vec())


@case(whole=True)
def test_generator_send_and_return_value(jit):
    def running_sum(total):
        while (more := (yield total)) is not None:
            total = probe(total) + more
        return total * 10

    @jit
    def f(x):
        g = running_sum(x)
        seen = [next(g), g.send(x), g.send(2)]
        try:
            next(g)
        except StopIteration as stop:
            seen.append(stop.value)
        return seen

    return f(vec())


@case(whole=True)
def test_generator_throw_and_close(jit):
    def worker(x, log):
        try:
            try:
                yield x
            except KeyError:
                log.append("recovered")
                yield probe(x) * 2
            yield "never"
        finally:
            log.append("closed")

    @jit
    def f(x):
        log = []
        g = worker(x, log)
        values = next(g), g.throw(KeyError("k"))
        g.close()
        return values, log, next(g, "exhausted")

    return f(vec())


@case(whole=True)
def test_yield_from_walks_a_tree(jit):
    def leaves(tree):
        if not isinstance(tree, list):
            yield probe(tree)
            return 1
        count = 0
        for child in tree:
            count += yield from leaves(child)
        return count

    def walk(tree):
        yield (yield from leaves(tree))

    return jit(lambda x: list(walk([x, [x + 1, [x + 2]], []])))(vec())


@case(whole=True)
def test_returned_generator_is_still_lazy(jit):
    log = []

    def scaled(x):
        for k in (1, 2):
            log.append(k)
            yield x * k
        return "finished"

    g = jit(lambda x: scaled(probe(x) + 1))(vec())
    return list(log), inspect.isgenerator(g), next(g), list(log), list(g), log


@case(whole=True)
def test_map_filter_and_zip_are_lazy(jit):
    @jit
    def f(x):
        calls = []

        def scale(k):
            calls.append(k)
            return probe(x) * k

        stream = map(scale, filter(lambda k: k % 2, range(100)))
        pairs = list(zip("ab", stream))
        return pairs, any(k > 1 for k in calls), next(stream), calls

    return f(vec())


@case(whole=True)
def test_exception_cause_and_context(jit):
    class ConfigError(Exception):
        pass

    @jit
    def f(x):
        try:
            try:
                {}["width"]
            except KeyError as error:
                raise ConfigError("no width", 3) from error
        except ConfigError as error:
            chain = type(error.__cause__).__name__, error.__context__ is error.__cause__, error.__suppress_context__
            return probe(x) * error.args[1], chain

    return f(vec())


@case(whole=True)
def test_finally_overrides_control_flow(jit):
    @jit
    def f(x):
        log = []
        for i in range(4):
            try:
                if i == 0:
                    continue
                if i == 1:
                    raise ValueError(i)
                if i == 3:
                    break
            except (TypeError, ValueError):
                log.append("except")
            else:
                log.append("else")
            finally:
                x = probe(x) + i
                log.append(i)
        return x, log

    return f(vec())


@case(whole=True)
def test_exception_groups_are_split(jit):
    @jit
    def f(x):
        x = probe(x)
        try:
            raise ExceptionGroup("several", [ValueError(1), KeyError(2), ValueError(3)])
        except* ValueError as group:
            x = probe(x) * len(group.exceptions)
        except* KeyError as group:
            x = probe(x) + group.exceptions[0].args[0]
        return probe(x)

    return f(vec())


@case(whole=True)
def test_builtin_errors_are_catchable(jit):
    attempts = [lambda: [1][2], lambda: 1 // 0, lambda: int("x"), lambda: None.shape, lambda: (1,) + [2]]

    @jit
    def f(x):
        names = []
        for attempt in attempts:
            try:
                attempt()
            except (LookupError, ArithmeticError, ValueError, AttributeError, TypeError) as error:
                names.append(type(error).__name__)
        return probe(x), names

    return f(vec())


@case(whole=True)
def test_manager_swallows_an_exception(jit):
    class Swallow:
        def __enter__(self):
            return self

        def __exit__(self, kind, error, traceback):
            self.seen = kind.__name__, error.args
            return True

    @jit
    def f(x):
        with Swallow() as manager:
            x = probe(x) + 1
            raise IndexError("stop")
        return probe(x), manager.seen

    return f(vec())


@case(whole=True)
def test_contextlib_helpers(jit):
    @contextlib.contextmanager
    def scope(log, name):
        log.append(f"+{name}")
        try:
            yield len(log)
        finally:
            log.append(f"-{name}")

    @jit
    def f(x):
        log = []
        with contextlib.suppress(KeyError), contextlib.nullcontext(2) as two, contextlib.ExitStack() as stack:
            for name in "ab":
                x = probe(x) * stack.enter_context(scope(log, name)) + two
            stack.callback(log.append, "callback")
            raise KeyError
        return x, log

    return f(vec())


@case(whole=True)
def test_match_statement(jit):
    @dataclasses.dataclass
    class Scale:
        by: float

    @jit
    def f(x, steps):
        for step in steps:
            match step:
                case "relu" | "clip":
                    x = x.relu()
                case Scale(by) if by > 1:
                    x = x * by
                case [first, *rest]:
                    x = x + first * len(rest)
                case {"shift": int(by), **others}:
                    x = x - by - len(others)
                case _:
                    x = probe(x)
        return x

    return f(vec(), [Scale(2.0), "relu", (1, 2, 3), {"shift": 4, "k": 0}, Scale(0.5), None])


@case(whole=True)
def test_string_formatting(jit):
    @jit
    def f(x, name, rate):
        label = f"{name!r:>8}|{rate:.{x.ndim + 1}f}|{x.dtype}|{tuple(x.shape)}|{rate=}"
        parts = "%s-%03d" % (name, len(x)), "{0}{k}".format(1, k=name.upper()), ",".join(name.split("_"))
        return probe(x), label, parts

    return f(vec(), "a_b", 0.126)


@case(whole=True)
def test_f_string_reads_a_list_when_it_is_evaluated(jit):
    @jit
    def f(x, history):
        before = f"history={history}"
        history.append(len(history))
        return probe(x), before, f"history={history}"

    return f(vec(), [5])


@case(**{"breaks": ["frame-access"]} if sys.version_info >= (3, 13) else {"breaks": [], "fallbacks": ["frame-access"]})
def test_locals_last_as_long_as_this_python_keeps_them(jit):
    @jit
    def stores(x):
        first = locals()
        first["extra"], later = 1, 2
        return probe(x), locals().get("extra"), "later" in first

    @jit
    def executes(x):
        exec("made = 1")
        return locals().get("made")

    return stores(vec()), executes(vec())
