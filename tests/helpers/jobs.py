"""Builds Jobs straight from small functions, so that backends are tested without the interpreter."""

import operator
import sys

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Graph, Proxy
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, compute_unbacked_bindings
from torch.fx.node import map_aggregate
from torch.fx.proxy import GraphAppendingTracer
from torch.utils._python_dispatch import TorchDispatchMode

from tracer.backends import Job, compile_graph
from tracer.backends.copies import copy_tensors
from tracer.backends.cuda_graphs.static_inputs import InputSource
from tracer.disk_cache import artifacts
from tracer.events import SourceSpan
from tracer.ir.fake_tensors import fake_of, meta_of, symint_of
from tracer.ir.operator_facts import Facts, facts_of_call
from tracer.settings import Settings
from tracer.torch_compat.modes import modes_restored


class Value(Proxy):
    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __len__(self):
        return len(self.node.meta["value"])

    def __setitem__(self, index, value):
        call(operator.setitem, self, index, value)


class Watcher(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.facts = [Facts()]

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.facts.append(facts_of_call(operator, args, kwargs or {}))
        return operator(*args, **kwargs or {})


class Recorder(GraphAppendingTracer):
    """Runs each node on fake tensors as it is made."""

    current = None

    def __init__(self, mode, code):
        super().__init__(Graph())
        self.mode, self.code, self.fakes = mode, code, {}

    def proxy(self, node):
        return Value(node, self)

    def create_node(self, kind, target, args, kwargs, name=None, type_expr=None):
        node = self.graph.create_node(kind, target, args, kwargs, name)
        args, kwargs = torch.fx.map_arg((args, kwargs), self.fakes.__getitem__)
        if any(map(torch.is_tensor, args)):  # Some fake kernels, such as those of `sub` and `pow`, branch on a float.
            args, kwargs = map_aggregate((args, kwargs), lambda x: 0.5 if isinstance(x, torch.SymFloat) else x)
        if target is max:  # Python's own would branch.
            target = torch.sym_max
        with self.mode, Watcher() as watcher:
            fake = getattr(args[0], target)(*args[1:], **kwargs) if kind == "call_method" else target(*args, **kwargs)
        node.meta["facts"] = Facts.of_all(watcher.facts)
        if bindings := compute_unbacked_bindings(self.mode.shape_env, fake):
            node.meta["unbacked_bindings"] = bindings
        frame = sys._getframe()
        while frame.f_code is not self.code:
            frame = frame.f_back
        node.meta["stack"] = (SourceSpan(frame.f_code.co_filename, frame.f_code.co_name, frame.f_lineno),)
        return self.note(node, fake)

    def note(self, node, fake):
        self.fakes[node] = fake
        node.meta["value"] = describe(fake)
        return node


def describe(fake):
    if isinstance(fake, (tuple, list)):
        return [describe(item) for item in fake]
    return meta_of(fake) if isinstance(fake, torch.Tensor) else fake


def call(target, *args, **kwargs):
    """Records a call that FX's proxies wouldn't see. Outside of `make_job` it just makes the call."""
    if Recorder.current is None:
        return target(*args, **kwargs)
    return Recorder.current.create_proxy("call_function", target, args, kwargs)


def make_job(function, *inputs):
    """Floats change between calls. An int is a symbol, which stands for every leading size that equals it."""
    env = ShapeEnv()
    mode = FakeTensorMode(shape_env=env, allow_non_fake_inputs=True)
    recorder = Recorder(mode, function.__code__)
    symbols = {
        x: env.create_symbol(x, InputSource(i), DimDynamic.DYNAMIC) for i, x in enumerate(inputs) if type(x) is int
    }
    proxies, fakes = [], []
    for position, given in enumerate(inputs):
        if type(given) is float:
            with env.ignore_fresh_unbacked_symbols():
                fake = env.create_unbacked_symfloat()
        elif type(given) is int:
            fake = symint_of(symbols[given], env)
        else:
            meta = meta_of(given)
            fake = fake_of(meta._replace(shape=(*(symbols.get(n, n) for n in meta.shape[:1]), *meta.shape[1:])), mode)
        fakes.append(fake)
        proxies.append(recorder.proxy(recorder.note(recorder.graph.placeholder(f"x{position}"), fake)))
    Recorder.current = recorder
    try:
        with modes_restored():
            results = function(*proxies)
    finally:
        Recorder.current = None
    results = results if isinstance(results, (tuple, list)) else (results,)
    recorder.graph.output(tuple(result.node for result in results))
    written = {i for i, x in enumerate(fakes) if isinstance(x, torch.Tensor) and not x.is_inference() and x._version}
    module = _LazyGraphModule(torch.nn.Module(), recorder.graph)
    return Job(module, inputs, env, frozenset(written), frozenset())


def compiled(function, *inputs, **settings):
    return compile_graph(make_job(function, *inputs), Settings(**settings))


def reloaded(graph):
    """The graph's `run`, after a trip through the disk cache's files."""
    return artifacts.loads(artifacts.dumps(graph.save())).load()


def assert_runs_like(function, run, *inputs, **tolerances):
    """Compares the results and the inputs afterwards with those of plain Python."""
    theirs, ours = copy_tensors(inputs), copy_tensors(inputs)
    expected = function(*theirs)
    expected = list(expected) if isinstance(expected, (tuple, list)) else [expected]
    actual = list(run(*ours))
    assert list(map(type, actual)) == list(map(type, expected))
    torch.testing.assert_close((actual, ours), (expected, theirs), equal_nan=True, **tolerances)
    for mine, other in zip(actual, expected):
        if isinstance(mine, torch.Tensor):
            assert mine.requires_grad == other.requires_grad
    return actual


def targets(graph):
    return [getattr(node.target, "__name__", node.target) for node in graph.nodes if node.op.startswith("call")]
