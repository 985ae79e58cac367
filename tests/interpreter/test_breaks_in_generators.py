"""Capture goes on around a break in a generator or a comprehension."""

from pieces import fold, vec

from differential import case, probe


@case(breaks=["tensor-branch"])
def test_inside_a_generator(jit):
    def steps(x):
        for _ in range(3):
            x = fold(x)
            yield x

    return jit(lambda x: sum(probe(y) * 2 for y in steps(x)))(vec())


@case(breaks=["tensor-branch"])
def test_generator_suspended_across_a_break(jit):
    def accumulate(total):
        while True:
            total = probe(total) + (yield total)

    @jit
    def f(x):
        g = accumulate(x)
        next(g)
        first = g.send(fold(x))
        return first, g.send(fold(first))

    return f(vec())


@case(breaks=["tensor-branch"])
def test_compiled_function_is_itself_a_generator(jit):
    @jit
    def pair(x):
        yield probe(x) * 2
        yield fold(x)

    return list(pair(vec())), list(pair(-vec()))


@case(breaks=["tensor-branch"])
def test_inside_comprehensions(jit):
    @jit
    def f(rows):
        kept = [probe(row) * 2 for row in rows if row.sum() > 0]
        return kept, {i: fold(row) for i, row in enumerate(kept)}

    return f([vec(), -vec(), vec() + 1])
