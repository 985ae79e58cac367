"""Stand-ins for an H100. With them, the Inductor backend compiles for CUDA and its kernels run on CPU tensors.

Each Triton kernel is compiled to an sm_90 cubin, and run by Triton's interpreter.
"""

import contextlib
import functools
import re
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
import triton
import triton.language as tl
from relabelling import on_gpu
from torch._dynamo.device_interface import CudaInterface
from torch._inductor import config
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.codecache import PyCodeCache
from torch._inductor.fx_passes.joint_graph import UniformValueConstantFolder
from torch._inductor.graph import GraphLowering
from torch._inductor.runtime import triton_helpers
from torch.utils._pytree import tree_map_only
from triton.backends.compiler import GPUTarget
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpretedFunction, InterpreterBuilder, TensorHandle

from tracer.backends import calling
from tracer.backends.inductor import backend

_H100 = SimpleNamespace(
    name="H100",
    gcnArchName="H100",
    major=9,
    minor=0,
    multi_processor_count=132,
    max_threads_per_multi_processor=2048,
    max_threads_per_block=1024,
    regs_per_multiprocessor=65536,
    warp_size=32,
    total_memory=80 << 30,
    L2_cache_size=50 << 20,
    shared_memory_per_multiprocessor=228 << 10,
    shared_memory_per_block_optin=227 << 10,
)
_DRIVER = SimpleNamespace(get_current_target=lambda: GPUTarget("cuda", 90, 32))
_OPTIONS = {
    # This times kernels on the device.
    "shape_padding": False,
    # A cache entry would hold the code as it is edited here.
    "fx_graph_cache": False,
    # This would drop all of a compiled kernel but the path of its cubin.
    "use_static_cuda_launcher": False,
    "compile_threads": 1,
}
_EDITS = {
    r"^.*(torch\.cuda\.set_device|import _cuda_getCurrentRawStream).*\n": "",
    r"torch\.cuda\._DeviceGuard\(0\)": "torch.no_grad()",
    r"get_raw_stream\(0\)": "None",
    r"guards\._empty_strided_(cuda|cpu_pinned)": "guards._empty_strided_cpu",
    r"device\(type='cuda', index=0\)(?=[,)])": "device(type='cpu')",
}
"""To the code around the kernels."""


class SimulatedGpu:
    def __init__(self):
        self.sources = []
        """What Inductor generated for each job."""
        self.cubins = []

    def compile_jobs(self, jobs, settings, compile_jobs=backend.compile_jobs):
        return compile_jobs(list(map(on_gpu, jobs)), settings)

    @contextlib.contextmanager
    def installed(self):
        load, pack = GraphLowering._compile_to_module_lines, calling._pack

        def load_edited(graph, code):
            self.sources.append(code.value)
            for pattern, replacement in _EDITS.items():
                code.value = re.sub(pattern, replacement, code.value, flags=re.MULTILINE)
            return load(graph, code)

        def fold_on_cpu(folder, fold=UniformValueConstantFolder.run):
            with _OnCpu():
                return fold(folder)

        triton.runtime.driver.set_active(_DRIVER)
        patches = [
            config.patch(_OPTIONS),
            torch._functorch.config.patch(enable_autograd_cache=False),
            mock.patch.object(backend, "compile_jobs", self.compile_jobs),
            mock.patch.object(calling, "_pack", lambda floats, device: pack(floats, torch.device("cpu"))),
            mock.patch.object(GraphLowering, "_compile_to_module_lines", load_edited),
            mock.patch.object(AsyncCompile, "triton", lambda _, name, source, **options: _Kernel(self, name, source)),
            mock.patch.object(UniformValueConstantFolder, "run", fold_on_cpu),
            mock.patch.object(triton_helpers, "set_driver_to_gpu"),
            mock.patch.multiple(
                torch.cuda,
                get_device_properties=lambda device=None: _H100,
                current_device=lambda: 0,
                device=lambda device: contextlib.nullcontext(),
            ),
            mock.patch.object(CudaInterface, "get_device_properties", lambda device=None: _H100),
            mock.patch.object(CudaInterface.Worker, "get_device_properties", lambda device=None: _H100),
            mock.patch("torch._inductor.scheduler.has_triton", lambda: True),
            mock.patch("torch.fx.experimental.proxy_tensor.CONSTANT_NUMEL_LIMIT", 0),
        ]
        with contextlib.ExitStack() as stack:
            for patch in patches:
                stack.enter_context(patch)
            yield self


class _OnCpu(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        args, kwargs = tree_map_only(torch.device, lambda device: torch.device("cpu"), (args, kwargs or {}))
        return function(*args, **kwargs)


class _Kernel:
    def __init__(self, gpu, name, source):
        self.tuner = getattr(PyCodeCache.load(source), name)
        self.config = self.tuner.configs[0]
        gpu.cubins.append(self.tuner._precompile_config(self.config).kernel)

    def run(self, *args, stream):
        args, grid = self.tuner._interpret_args_grid(args, self.config)
        function = self.tuner.fn.fn
        interpreted = InterpretedFunction(function)
        interpreted.rewrite()
        # The interpreter takes over the parts of the language that it finds among the kernel's globals.
        names = {"libdevice": _LIBDEVICE, "tl_core": tl.core}
        with (
            mock.patch.dict(function.__globals__, names),
            mock.patch.object(triton_helpers, "libdevice", _LIBDEVICE),
            mock.patch.object(triton.JITFunction, "__call__", _interpret),
            mock.patch.object(InterpreterBuilder, "create_atomic_rmw", _atomic),
            mock.patch.object(interpreter, "_patch_lang_tensor", _patch_tensors),
            np.errstate(all="ignore"),
        ):
            interpreted[tuple(grid)](*args, **self.config.kwargs)


def _atomic(builder, operation, *arguments, run=InterpreterBuilder.create_atomic_rmw):
    """Triton 3.6's interpreter reads the memory of a broadcast operand as if it were dense."""
    operands = (TensorHandle(np.ascontiguousarray(each.data), each.dtype) for each in arguments[:3])
    return run(builder, operation, *operands, *arguments[3:])


def _patch_tensors(tensor, scope, patch=interpreter._patch_lang_tensor):
    """Triton 3.6's interpreter calls `int` on an array of one element, which NumPy 2.4 refuses."""
    patch(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))


def _interpret(helper, *args, **kwargs):
    return InterpretedFunction(helper.fn).rewrite()(*args, **kwargs)


class _Libdevice:
    """CUDA's math library, which the interpreter lacks."""

    _TORCH_NAMES = {"mul_rn": "mul", "div_rn": "div", "sqrt_rn": "sqrt", "nearbyint": "round"}

    def __getattr__(self, name):
        return functools.partial(self._call, getattr(torch, self._TORCH_NAMES.get(name, name)))

    @staticmethod
    def _call(function, *operands):
        operands = [tl.full([], value, operands[0].dtype) if type(value) is float else value for value in operands]
        result = function(*(torch.from_numpy(np.array(operand.handle.data)) for operand in operands))
        like = max(operands, key=lambda operand: len(operand.shape))
        dtype = tl.int1 if result.dtype == torch.bool else like.dtype
        kind = tl.block_type(dtype, list(result.shape)) if like.type.is_block() else dtype
        return tl.tensor(TensorHandle(result.numpy(), dtype), kind)


_LIBDEVICE = _Libdevice()
