"""Event streams written by hand, which give the views fixed times and odd text without running the tracer."""

from tracer.events import (
    Break,
    Called,
    Change,
    Compiled,
    FellBack,
    GeneratedCode,
    Listing,
    Node,
    Ran,
    Recompiled,
    SegmentInfo,
    SourceSpan,
)
from tracer.report import Report

SOURCE = '''\
import torch


class Net(torch.nn.Module):
    """A small model."""

    def forward(self, x):
        x = self.embed(x).relu()
        if x.sum() > 0:
            x = x * 2
        x = helper.normalise(x)
        return self.head(x)


def step(net, x):
    return net(x).sum()
'''
LIBRARY_SOURCE = "def normalise(x):\n    scale = native_norm(x)\n    return x / scale\n"


class File:
    def __init__(self, path, text, encoding="utf-8"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode(encoding))
        self.path, self.lines = path, text.split("\n")

    def at(self, snippet, function="forward", occurrence=0):
        number, line = [(number, line) for number, line in enumerate(self.lines, 1) if snippet in line][occurrence]
        column = len(line[: line.index(snippet)].encode())
        return SourceSpan(str(self.path), function, number, number, column, column + len(snippet.encode()))


def operator(name, stack, inputs=("x",), callers=None):
    callers = callers or tuple(place.function for place in stack)
    target = f"torch.{name.split('_')[0]}"
    code = f"{name} = {target}({', '.join(inputs)})"
    return Node(name, "operator", target, code, inputs, "f32[4, 8][8, 1]cpu", stack, callers)


def segment(start, stop=None, operators=(), function="step", seconds=(0.02, 0.5), text=None):
    entry = Node("x", "input", "x", "x", (), "f32[4, 8][8, 1]cpu", (), ())
    listing = Listing(
        nodes=(entry, *operators) if operators else (),
        guards=(text or "x.shape == (4, 8)", "type(net) is Net"),
        prologue=text or "scale = beta ** step",
        epilogue=text or "history.append(out0)",
        generated=(GeneratedCode(text or "def call(args):\n    cpp_fused_relu_0(args)"),),
        script=text or "import torch  # stands alone",
    )
    return SegmentInfo(0, function, start, stop, len(operators), "inductor", *seconds, lambda: listing)


def call(*pieces):
    """One call of `step` that runs through these segments."""
    runs = [Ran(piece, 1e-5, 1e-4, 0.0, "step", previous) for previous, piece in zip((None, *pieces), pieces)]
    return [Called("step", pieces[0].start[0]), *runs]


def report_of(events, folder=None):
    report = Report()
    report.run.folder = str(folder or "")
    for event in events:
        report.add(event)
    return report


def with_breaks(file, *places, reason="tensor-branch", what="a condition depends on a tensor"):
    """One call that breaks at each of these places."""
    pieces = [segment((place,), Break(reason, what, (place,)), [operator("sin", (place,))]) for place in places]
    return report_of([*map(Compiled, pieces), *call(*pieces)] if pieces else [], file.path.parent)


def story(folder):
    """Three calls. One break is in a library and is hit twice a call; the last call recompiles; then a fallback."""
    model = File(folder / "model.py", SOURCE)
    library = File(folder / "site-packages" / "helper.py", LIBRARY_SOURCE)
    outer, callers = model.at("net(x)", "step"), ("step", "Net.forward")

    def inside(snippet):
        return outer, model.at(snippet)

    branch = Break("tensor-branch", "a condition depends on the values inside a tensor", inside("x.sum() > 0"))
    deep = (*inside("helper.normalise(x)"), library.at("native_norm(x)", "normalise"))
    native = Break("native-call", "`native_norm` is native code that the tracer has no model of", deep)
    opening = [
        operator("linear", inside("self.embed(x)"), callers=callers),
        operator("relu", inside("self.embed(x).relu()"), ("linear",), callers),
        operator("sum_1", inside("x.sum()"), ("relu",), callers),
    ]
    entry = (model.at("def step", "step"),)
    first, again = segment(entry, branch, opening), segment(entry, branch, opening)
    second = segment(branch.stack, native, [operator("mul", inside("x * 2"), callers=callers)])
    between = segment(deep, native)
    last = segment(deep, None, [operator("linear", inside("self.head(x)"), callers=callers)])
    rest = second, between, last
    events = [*map(Compiled, (first, *rest)), *call(first, *rest), *call(first, *rest)]
    events += [
        Recompiled("step", (Change("`x.shape[0]`", "4", "8", kind="size"),), inside("self.embed(x)"), first),
        Compiled(again),
        *call(again, *rest),
    ]
    events += [FellBack("step", "foreign-mode", "a debugger is active", (outer,))] * 2
    return report_of(events, folder)


def large(folder, nodes=10_000):
    file = File(folder / "deep.py", "".join(f"x = torch.sin(x)  # {index}\n" for index in range(2000)))
    places = [SourceSpan(str(file.path), "forward", index % 2000 + 1) for index in range(nodes)]
    chain = [operator(f"sin_{index}", (places[0], place), (f"sin_{index - 1}",)) for index, place in enumerate(places)]
    piece = segment((places[0],), None, chain)
    return report_of([Compiled(piece), *call(piece)], folder)
