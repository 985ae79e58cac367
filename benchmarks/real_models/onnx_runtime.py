"""Runs a model in ONNX Runtime. That needs the packages onnxruntime, onnx and onnxscript."""

from __future__ import annotations

import importlib
import importlib.util
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

IS_INSTALLED = all(map(importlib.util.find_spec, ("onnxruntime", "onnx", "onnxscript")))


class _FirstResult(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)[0]


def exported(model: nn.Module, example: Tensor) -> Callable[[Tensor], tuple[Tensor]]:
    runtime = importlib.import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Or it would slow the next contender.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        torch.onnx.export(_FirstResult(model).eval(), (example,), path, input_names=["x"], verbose=False)
        session = runtime.InferenceSession(path, options)
    return lambda x: (torch.from_numpy(session.run(None, {"x": x.numpy()})[0]),)
