"""What programs are made of. `<kind>` in a rule is replaced by one of the rules of that kind.

Variables have fixed types: tensors x and y, ints n and m, the string s, lists a and b, the dict d, the set u, objects
o and p, the generator g, the function f and the resource r. Rules may fail, as `a[7]` does, and so test exceptions.
"""

LEAVES = {
    "int": ["n", "m", "n", "0", "1", "2", "-1", "SCALE", "o.value", "len(a)"],
    "bool": ["n > 1", "m == 1", "a", "not b", "a is b", "o is p", "True"],
    "str": ["s", "'p'", "'q'", "'z'"],
    "list": ["a", "b", "a", "o.items", "[1, 2]"],
    "dict": ["d", "d", "{'q': 7}"],
    "object": ["o", "p"],
    "tensor": ["x", "y"],
    "iterable": ["a", "range(2)", "(2, 1)"],
    "generator": ["counting(3)"],
    "error": ["Failure", "KeyError('k')", "ValueError()", "StopIteration(3)"],
    "caught": ["Exception", "LookupError", "Failure", "(KeyError, ValueError)", "BaseException", "AttributeError"],
    "any": ["n", "a", "s", "None"],
    "subject": ["n", "s", "a", "d", "o", "p", "None", "(n, s)", "[s]"],
    "number": ["n", "m"],
    "manager": ["Scope(True)", "Scope(False)", "staged(1, True)", "torch.no_grad()"],
    "statement": ["log.append(<any>)", "<number> = <int>", "x = probe(x) + y"],
}

RULES = {
    "int": [
        *("(<int> + <int>)", "(<int> - <int>)", "(<int> * <int> % 11)", "(<int> // <int>)", "(-<int>)"),
        *("(<int> if <bool> else <int>)", "(<int> and <int>)", "(<int> or <int>)", "int(bool(<bool>))"),
        *("<list>[<int>]", "<list>[-1]", "<list>[True]", "len(<list>)", "<list>.pop()", "<list>.count(<int>)"),
        *("<dict>[<str>]", "<dict>.get(<str>, <int>)", "<dict>.pop(<str>, 0)", "<dict>.setdefault(<str>, <int>)"),
        *("len(<dict>)", "len(u)", "len(<str>)", "sum(<iterable>)", "max(<iterable>, default=0)", "min(<int>, <int>)"),
        *("<object>.value", "<object>.shared", "<object>.doubled", "<object>.checked", "<object>.step(<int>)"),
        *("getattr(<object>, 'spare', <int>)", "(<object> + <int>)", "(<object> + <object>)", "<object>[<int>]"),
        *("Base.step(<object>, <int>)", "super(Child, Child(<int>)).step(<int>)", "slots.first", "slots.second"),
        *("note(<int>)", "counter(<int>)", "remember(<int>)", "f(<int>)", "abs(<int>)", "fail(<error>)"),
        *("combine(<int>, scale=<int>)", "combine(*<list>, **<dict>)", "combine(<int>, <int>, <int>, extra=<any>)"),
        *("next(g)", "next(g, <int>)", "g.send(<int>)", "g.throw(<error>)", "next(stream, 0)", "next(<generator>)"),
        *("<list>.pop(0)", "queue.popleft()", "queue.pop()", "queue[-1]", "len(queue)", "ordered.popitem(False)[1]"),
        *("{Point(1): 5, o: 6}.get(Point(<int>), <int>)", "{<object>: 1, <object>: 2}[o]", "int(<int> * 0.5)"),
        *("functools.partial(combine, <int>)(scale=<int>)", "len(log[-2:])"),
        *("(lambda k=<int>: k + n)()", "sum(k + <int> for k in <iterable>)"),
    ],
    "bool": [
        *("<int> < <int>", "<int> == <int>", "0 <= <int> < <int>", "<int> in <iterable>", "<int> in u"),
        *("<str> in <dict>", "<list> == <list>", "<list> is <list>", "<object> is <object>", "<str> == <str>"),
        *("(not <bool>)", "(<bool> and <bool>)", "(<bool> or <bool>)", "<object>", "<dict>", "<tensor> is <tensor>"),
        *("isinstance(<object>, Child)", "hasattr(<object>, 'checked')", "any(k > <int> for k in <iterable>)"),
    ],
    "str": [
        *("f'{n}:{s}'[:4]", "f'{a}'[:6]", "f'{o!r:>9}'", "f'{m:03d}'", "str(<int>)", "<str>.upper()"),
        *("('%d' % <int>)", "(<str> + <str>)[:3]", "type(<object>).__name__", "'-'.join(<dict>)[:5]"),
    ],
    "list": [
        *("[<int>, <int>]", "[]", "list(<iterable>)", "sorted(<iterable>)", "sorted(<list>, key=lambda k: <int> - k)"),
        *(
            "<list>[1:]",
            "<list>[-2:]",
            "copy.copy(<list>)",
            "<list>[::-1]",
            "(<list> + <list>)[:4]",
            "[*<iterable>, <int>]",
            "<object>.items",
        ),
        *("[k + <int> for k in <iterable>]", "[k for k in <iterable> if <bool>]", "[n for n in range(2)]"),
        *("[h() for h in [lambda: k for k in <iterable>]]", "note(<list>)", "(<list> if <bool> else <list>)"),
    ],
    "dict": [
        *("{<str>: <int>, <str>: <int>}", "{**<dict>, <str>: <int>}", "dict(<dict>)", "Tally(<dict>)"),
        *("{str(k): <int> for k in <iterable>}", "(<dict> | <dict>)", "ordered", "ordered"),
    ],
    "object": [
        "Base(<int>)",
        "Child(<int>)",
        "<object>.make(<int>)",
        "copy.copy(<object>)",
        "(<object> if <bool> else <object>)",
    ],
    "tensor": [
        *("probe(<tensor>)", "(<tensor> + <tensor>)", "(-<tensor>)", "(<tensor> * 2)", "<tensor>.view(2)"),
        *("<tensor>.add_(1)", "(<tensor> if <bool> else <tensor>)", "sum([<tensor>, <tensor>], y)"),
    ],
    "iterable": [
        *("<list>", "<list>", "range(<int> % 3)", "reversed(<list>)", "<dict>.values()", "<generator>", "g"),
        *("<object>", "Countdown(<int> % 3)", "map(lambda k: k + <int>, <iterable>)", "filter(None, <iterable>)"),
        *("queue", "iter(<iterable>)", "itertools.islice(<iterable>, 2)", "itertools.chain(<iterable>, <list>)"),
        *("(i + k for i, k in enumerate(<iterable>))", "(i - k for i, k in zip(<iterable>, <iterable>))"),
    ],
    "generator": ["counting(<int>)", "relay(<iterable>)", "relay(<generator>)", "(k + <int> for k in <iterable>)"],
    "error": ["Failure(<int>)", "IndexError(<any>)", "KeyError(<str>)"],
    "any": [
        *("<int>", "<str>", "<list>", "<dict>", "<object>", "<tensor>", "(<any>, <any>)", "[<any>]", "bool(<bool>)"),
        *("sorted(u)", "(<any> + <any>)"),
    ],
    "manager": ["Scope(bool(<bool>))", "staged(<int>, bool(<bool>))", "contextlib.suppress(<caught>)"],
    "statement": [
        *("<number> = <int>", "<number> += <int>", "n, m = <int>, <int>", "n, m = <iterable>", "n, *a = <iterable>"),
        *("s = <str>", "a = <list>", "b = <list>", "d = <dict>", "o = <object>", "p = <object>", "p += 1"),
        *("x = <tensor>", "y = <tensor>", "x += <tensor>", "y[0] = 2", "x = probe(x) * (<int> % 2)"),
        *("<list>.append(<int>)", "<list>.insert(<int>, <int>)", "<list>[<int>] = <int>", "<list>[0] += <int>"),
        *("del <list>[<int>]", "a += <list>[:2]", "<list>.extend(<list>[:2])", "<list>.reverse()", "<list>.sort()"),
        *("<list>[1:] = <iterable>", "<list>.remove(<int>)", "b.clear()", "<list>[bool(<bool>)] = <int>"),
        *("<dict>[<str>] = <int>", "del <dict>[<str>]", "<dict>.update(<dict>)", "d[<str>] += 1", "d.popitem()"),
        *("queue.append(<int>)", "queue.appendleft(<int>)", "queue.rotate()", "ordered.move_to_end(<str>)"),
        *("u.add(<int>)", "u.discard(<int>)", "SCALE = <int>", "Base.shared = <int>", "type(o).shared += 1"),
        *("<object>.value = <int>", "<object>.items = <list>", "<object>.doubled += <int>", "<object>.spare = <int>"),
        *("<object>.checked = <int>", "vars(<object>)['shared'] = <int>"),
        *("slots.second = <int>", "o.step = lambda by: by", "Child.shared = <int>"),
        *("log.append(<any>)", "print(<any>, <any>)", "print(f'{x.sum().item():.1f}', <str>, sep='|')"),
        *("g = <generator>", "g.close()", "r = Resource(<int>)", "r = None", "f = lambda k: <int> + k"),
        *("del m", "assert <bool>, <str>", "raise <error>", "raise <error> from <error>", "raise", "return <any>"),
        *("break", "continue", "log.append((yield <int>))", "log.append((yield from <iterable>))"),
        "if <bool>:\n    <block>",
        "if <bool>:\n    <block>\nelse:\n    <block>",
        "for <number> in <iterable>:\n    <loop>",
        "for <number> in <iterable>:\n    <loop>\nelse:\n    <block>",
        "for s, m in <dict>.items():\n    <loop>",
        "for n, m in enumerate(<iterable>):\n    <loop>",
        "while <bool>:\n    <loop>",
        "try:\n    <block>\nexcept <caught>:\n    <block>",
        "try:\n    raise <error>\nexcept <caught> as error:\n    log.append(error)\n    <block>",
        "try:\n    <block>\nexcept <caught> as error:\n    raise <error> from error\nelse:\n    <block>",
        "try:\n    <block>\nfinally:\n    <block>",
        "try:\n    <block>\nfinally:\n    log.append(sys.exception())",
        "try:\n    raise ExceptionGroup('all', [Failure(<int>), KeyError(1)])\n"
        "except* <caught> as group:\n    log.append(group)\n    <part>",
        "with <manager>:\n    <block>",
        "with <manager>, staged(<int>, False) as n:\n    <block>",
        "match <subject>:\n    case [int(n), *_] if <bool>:\n        <block>\n    case {'p': int(m)} | Child(m):\n"
        "        <block>\n    case 1 | 'p' | None:\n        <block>\n    case _:\n        log.append('other')",
        "def local(k):\n    <function>\n    return k\nf = local\nn = f(<int>)",
        "def steps():\n    <generating>\n    yield <int>\n    <generating>\ng = steps()\nn = next(g)",
        "def steps():\n    try:\n        yield 0\n        <generating>\n    finally:\n        log.append(<any>)\n"
        "for n in steps():\n    <loop>",
    ],
}

BREAKS = {
    "int": ["pause(<int>)", "pause(<int>)", "native(<int>)", "descend(<int> % 5, <int>)"],
    "bool": ["bool(<tensor>.sum() > 0)", "pause(<bool>)"],
    "str": ["pause(<str>)"],
    "list": ["pause(<list>)"],
    "dict": ["pause(<dict>)"],
    "object": ["pause(<object>)"],
    "tensor": ["pause(<tensor>)", "<tensor>[where]", "<tensor>[where + 1]"],
    "iterable": ["pause(<iterable>)", "map(pause, <iterable>)"],
    "generator": ["(pause(k) for k in <iterable>)"],
    "error": ["pause(<error>)"],
    "manager": ["pause(<manager>)"],
    "statement": [
        *("tracer.graph_break()", "del <object>.spare", "del slots.first"),
        "log.append(x[where])",
        "if <tensor>.sum() > 0:\n    <block>",
        "class Local(Base):\n    shared = <int>\n    def step(self, by):\n        return super().step(by + n)\n"
        "o = Local(2)",
    ],
}

CHANGES = [
    *("pass", "SCALE += 1", "state.n += 1", "state.m = 0", "state.m = True", "state.s = 'q'", "counter(1)"),
    *("state.b = state.a", "state.b = [2, 2]", "state.a.append(5)", "state.a[:1] = [7]", "state.a.clear()"),
    *("state.o.items = state.a", "state.p = state.o", "state.o, state.p = state.p, state.o"),
    *("state.y = state.x", "state.x = -state.x", "state.y = state.x.view(2)", "state.u.add(0)"),
    *("state.d['z'] = 3", "state.d['p'] = state.d.pop('p', 0)", "state.d = Tally(state.d)", "state.d.clear()"),
    *("state.o.value += 1", "state.o.spare = 6", "state.p.shared = 8", "state.slots.second = 1"),
    *("Base.shared += 1", "Child.shared = 9", "Base.spare = 2", "Base.doubled = 5", "state.o.__class__ = Child"),
    *("Base.step = lambda self, by: -by", "state.p.step = abs", "Child.__len__ = lambda self: 0"),
    *("Base.__bool__ = lambda self: False", "Child.__iter__ = lambda self: iter((6, 7))", "abs = lambda k: 7"),
    *("note = lambda value: value", "combine.__defaults__ = (5,)", "combine.__kwdefaults__['scale'] = 3"),
    *("remember.__code__ = (lambda value, memory: 1).__code__", "counter = make_counter()"),
    *("Scope.__exit__ = lambda *_: False", "where[0] = 2", "where[0] = 2", "queue.append(3)", "state.d = ordered"),
    *("ordered['p'] = 3; ordered.move_to_end('p')", "state.o.__dict__ = {'value': 1, 'items': []}"),
]
"""What may happen between two calls."""
