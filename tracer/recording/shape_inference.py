"""Finds out what an operator gives and does, by trying it on fake tensors. Answers are memoised."""

from __future__ import annotations

import contextlib
import functools
import logging
import threading
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.autograd.graph import saved_tensors_hooks
from torch.fx.experimental.symbolic_shapes import ShapeEnv, compute_unbacked_bindings

from tracer.ir.aliasing import storage_id
from tracer.ir.fake_tensors import fake_of, meta_of, size_of, symint_of
from tracer.ir.tensor_meta import Size, TensorMeta
from tracer.recording.fake_mode import ObservedFakeMode
from tracer.recording.modes import ModeTracker
from tracer.recording.operator_effects import EffectRecorder, OperatorEffects
from tracer.recording.sizes import Sizes
from tracer.support.objects import call_by_names
from tracer.torch_compat.controls import size_rules_of
from tracer.torch_compat.modes import has_saved_tensor_hooks

_MEMO_SIZE = 20_000

# An argument's key is one of the following three, or `(type, value)` for a constant.


class TensorKey(NamedTuple):
    position: int
    """The position among the call's distinct tensors, so that `x + x` and `x + y` differ."""
    meta: TensorMeta


class SizeKey(NamedTuple):
    size: Size


class GroupKey(NamedTuple):
    kind: type
    items: tuple[Hashable, ...]


# A result is one of the following two, a symbolic number, or a constant.


@dataclass(frozen=True)
class TensorResult:
    meta: TensorMeta
    same_as: int | None = None
    """The position of the argument that is returned itself, if one is."""
    shares_with: int | None = None
    """The position of an argument whose memory it uses."""
    is_view: bool = False
    version: int = 0


@dataclass(frozen=True)
class GroupResult:
    kind: type
    items: tuple[Any, ...]


@dataclass(frozen=True)
class Inference:
    """What trying one call on fake tensors has shown: its result, and what it does to its arguments."""

    result: Any
    written: dict[int, int]
    """The positions of the arguments that are changed in place, and by how much their `_version` grows."""
    after: tuple[tuple[int, TensorMeta], ...]
    """The arguments whose metadata changes."""
    effects: OperatorEffects
    equates: bool
    """Whether the call has assumed two sizes to be equal, so that torch replaces one symbol by the other."""
    bindings: dict[Any, Any] | None
    """Where in the result each new data-dependent symbol is found. None if the operator made no such symbol."""


class UnusualResult(Exception):
    """The operator gives a tensor of a kind that graphs don't hold."""


_memo: dict[Hashable, Inference] = {}


class _Trying(threading.local):
    active = False


_trying = _Trying()
# An operator that fails here is run for real and raises its own error, so torch need not log ours.
logging.getLogger("torch._subclasses.fake_tensor").addFilter(lambda record: not _trying.active)


def forget() -> None:
    _memo.clear()


class ShapeInference:
    """Tries the calls of one trace on fake tensors. Answers that involve no symbols are shared between traces."""

    def __init__(self, sizes: Sizes, modes: ModeTracker) -> None:
        self._sizes, self._modes = sizes, modes
        self._mode: ObservedFakeMode | None = None
        self._symbolic_memo: dict[Hashable, Inference] = {}

    @property
    def mode(self) -> ObservedFakeMode:
        if self._mode is None:
            self._mode = ObservedFakeMode(shape_env=self.env, allow_fallback_kernels=True)
            self._mode.cache_enabled = False
        return self._mode

    @property
    def env(self) -> ShapeEnv:
        return self._sizes.env

    def infer(
        self, function: Callable[..., Any], args: GroupKey, keywords: tuple[str, ...], symbolic: bool
    ) -> Inference:
        """Infers one call, whose last `args` are passed by keyword. Raises what the call raises on fake tensors."""
        # An answer about symbols holds only in the ShapeEnv that has recorded the guards that it rests on.
        memo = self._symbolic_memo if symbolic else _memo
        key = function, args, keywords, self._modes.key
        inference = memo.get(key)
        if inference is None:
            inference = self._try_either_way(function, args, keywords, symbolic)
            if inference.bindings is None and not inference.equates and _is_memoisable(function):
                if len(memo) > _MEMO_SIZE:
                    memo.clear()
                memo[key] = inference
        return inference

    @contextlib.contextmanager
    def faking(self, symbolic: bool | None = None) -> Iterator[None]:
        """A context for work on fake tensors, under the modes that the traced code has set.

        Symbolic sizes need torch's Python kernels. Those in C++ are quicker, and closer to what eager mode does.
        """
        symbolic = bool(self.env.var_to_range) if symbolic is None else symbolic
        kernels = enable_python_dispatcher() if symbolic else contextlib.nullcontext()
        outer, cached = _trying.active, torch.is_autocast_cache_enabled()
        # Hooks on saved tensors are the user's code, and autocast's cache would keep fake weights.
        hooks = saved_tensors_hooks(_same, _same) if has_saved_tensor_hooks() else contextlib.nullcontext()
        try:
            _trying.active = True
            with (
                self._modes.applied(),
                torch._C.DisableTorchFunction(),
                hooks,
                kernels,
                self.mode,
                size_rules_of(self.env),
            ):
                torch.set_autocast_cache_enabled(False)
                yield
        except BaseException:
            self.env.pending_fresh_unbacked_symbols.clear()
            raise
        finally:
            _trying.active = outer
            torch.set_autocast_cache_enabled(cached)

    def _try_either_way(
        self, function: Callable[..., Any], key: GroupKey, keywords: tuple[str, ...], symbolic: bool
    ) -> Inference:
        """Tries the C++ kernels if it can, and then the Python ones: an operator may make symbols out of its values."""
        if not symbolic:
            with contextlib.suppress(Exception):
                return self._try(function, key, keywords, symbolic=False)
        return self._try(function, key, keywords, symbolic=True)

    def _try(self, function: Callable[..., Any], key: GroupKey, keywords: tuple[str, ...], symbolic: bool) -> Inference:
        fakes: dict[int, torch.Tensor] = {}
        values = self._rebuild(key, fakes)
        before = {position: (meta_of(fake), fake.shape, fake.stride()) for position, fake in fakes.items()}
        versions = {position: _version(fake) for position, fake in fakes.items()}
        recorder = EffectRecorder(fakes)
        symbols, replacements = len(self.env.var_to_range), len(self.env.replacements)
        checks = sum(map(len, self.env.deferred_runtime_asserts.values()))
        try:
            self.mode.observer = recorder.observe
            with self.faking(symbolic):
                result = call_by_names(function, keywords, *values)
        finally:
            self.mode.observer = None
        if sum(map(len, self.env.deferred_runtime_asserts.values())) > checks:
            recorder.note_check()
        bindings = _bindings(self.env, result) if len(self.env.var_to_range) > symbols else None
        after = {position: meta_of(fake) for position, fake in fakes.items()}
        return Inference(
            _describe(result, fakes),
            {at: _version(fake) - versions[at] for at, fake in fakes.items() if at in recorder.written},
            tuple((position, meta) for position, meta in after.items() if meta != _restated(*before[position])),
            recorder.effects(),
            len(self.env.replacements) > replacements,
            bindings,
        )

    def _rebuild(self, key: Any, fakes: dict[int, torch.Tensor]) -> Any:
        if type(key) is TensorKey:
            if key.position not in fakes:
                fakes[key.position] = fake_of(key.meta, self.mode)
            return fakes[key.position]
        if type(key) is SizeKey:
            return symint_of(key.size, self.env)
        if type(key) is GroupKey:
            items = [self._rebuild(item, fakes) for item in key.items]
            return slice(*items) if key.kind is slice else key.kind(items)
        return key[1]


def _restated(meta: TensorMeta, shape: Any, stride: Any) -> TensorMeta:
    """Rewrites `meta` in the current symbols. Showing two to be equal changes how sizes are written, not the sizes."""
    return meta._replace(shape=tuple(map(size_of, shape)), stride=tuple(map(size_of, stride)))


def _same(tensor: torch.Tensor) -> torch.Tensor:
    return tensor


def _is_memoisable(function: Any) -> bool:
    """Whether answers about it may be memoised. A custom operator's fake kernel is user code, and may be replaced."""
    if isinstance(function, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        return str(function).startswith("aten.")
    return isinstance(function, functools.partial) or not hasattr(function, "__dict__")


def _bindings(env: ShapeEnv, result: Any) -> Any:
    """Finds the new data-dependent symbols in the result. Those that a composite operator uses up aren't there."""
    try:
        return compute_unbacked_bindings(env, result) or {}
    except torch.fx.experimental.symbolic_shapes.PendingUnbackedSymbolNotFound:
        env.pending_fresh_unbacked_symbols.clear()
        return {}


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _describe(result: Any, fakes: dict[int, torch.Tensor]) -> Any:
    if isinstance(result, (list, tuple)):
        return GroupResult(type(result), tuple(_describe(item, fakes) for item in result))
    if not isinstance(result, torch.Tensor):
        return result
    if result.layout != torch.strided or result.is_nested or result.is_quantized:
        raise UnusualResult("nested" if result.is_nested else "quantized" if result.is_quantized else "sparse")
    for position, fake in fakes.items():
        if fake is result:
            return TensorResult(meta_of(result), same_as=position)
    storage = storage_id(result)
    shared = next((position for position, fake in fakes.items() if storage_id(fake) == storage), None)
    return TensorResult(meta_of(result), shares_with=shared, is_view=result._is_view(), version=_version(result))
