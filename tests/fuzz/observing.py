"""Runs a generated program several times, and writes down all that can be seen as plain data."""

import collections
import contextlib
import gc
import inspect
import io
import pathlib
import sys
import traceback
import types

import torch
from programs import PARAMETERS, PROGRAM_FILE

_WORLD_FILE = pathlib.Path(__file__).with_name("world.py")
_WORLD = compile(_WORLD_FILE.read_text(), str(_WORLD_FILE), "exec")


class Snapshot:
    """Describes values. An object that is met again is named by its number, so that aliasing is compared too."""

    def __init__(self):
        self.seen = {}

    def __call__(self, value):
        if value is None or isinstance(value, (int, float, str)):
            return repr(value)
        if isinstance(value, tuple):
            return tuple(map(self, value))
        if id(value) in self.seen:
            return f"object {self.seen[id(value)][0]}"
        self.seen[id(value)] = len(self.seen), value
        return type(value).__name__, self.content(value)

    def content(self, value):
        if isinstance(value, torch.Tensor):
            return repr(value.tolist()), self.seen.setdefault(("memory", value.data_ptr()), (len(self.seen),))
        if isinstance(value, (list, collections.deque)):
            return list(map(self, value))
        if isinstance(value, dict):
            return list(map(self, value.items()))
        if isinstance(value, set):
            return sorted(value)
        if isinstance(value, BaseException):
            chain = value.__cause__, value.__context__, value.__suppress_context__
            return self((value.args, vars(value), *chain)), _lines(value)
        if isinstance(value, (types.FunctionType, types.GeneratorType, types.BuiltinFunctionType)):
            return value.__qualname__
        slots = [getattr(value, name, "unset") for name in getattr(value, "__slots__", ())]
        return self((slots, getattr(value, "__dict__", None)))


def _lines(error):
    """A generator's first line is left out: it shows only when one that never ran is thrown into, and not natively."""
    lines = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        code = frame.f_code
        is_start = code.co_flags & inspect.CO_GENERATOR and line == code.co_firstlineno
        if code.co_filename in (PROGRAM_FILE, str(_WORLD_FILE)) and not is_start:
            lines.append((code.co_name, line))
    return lines


def _outcome(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return error


def _call(function, world):
    return _outcome(function, *(getattr(world["state"], name) for name in PARAMETERS))


def _use_what_was_kept(kept):
    """Generators are half run and functions have cells, and both must work outside the traced call."""
    results = []
    for generator, function in zip(kept[::3], kept[1::3]):
        results += [_outcome(next, generator), _outcome(function, 1), _outcome(generator.close)]
    return results


def _watch(world, action, *args):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        seen = {"result": action(*args)}
    # An error is in a cycle with this frame. Were it dropped, the next compilation would collect what it holds.
    world.setdefault("results", []).append(seen["result"])
    seen |= {name: world[name] for name in ("log", "state", "kept", "queue", "ordered", "SCALE")}
    seen["shared"] = world["Base"].shared, world["Child"].shared, world["counter"](0)
    seen["modes"] = torch.is_grad_enabled(), world["state"].stream.__length_hint__()
    snapshot = Snapshot()
    return {name: repr(snapshot(value)) for name, value in seen.items()} | {"printed": output.getvalue()}


@contextlib.contextmanager
def _isolated():
    """No garbage of another run is finalised during this one, and no mode that it leaves behind lasts."""
    gc.disable()
    hook, sys.unraisablehook = sys.unraisablehook, lambda report: print("ignored", report.exc_type.__name__)
    try:
        with torch.enable_grad():
            yield
    finally:
        with contextlib.redirect_stdout(io.StringIO()), torch.enable_grad():
            gc.collect(0)
        sys.unraisablehook = hook
        gc.enable()


def _run(program, jit):
    world = {"__name__": "world"}
    exec(_WORLD, world)
    exec(program.code, world)
    function, world["state"] = jit(world["program"]), world["State"]()
    calls = [_watch(world, _call, function, world)]
    for change in program.changes:
        exec(change, world)
        calls.append(_watch(world, _call, function, world))
    world["probe"] = torch.clone
    return [*calls, _watch(world, _use_what_was_kept, world["kept"])]


def observe(program, jit):
    with _isolated():
        return _run(program, jit)
