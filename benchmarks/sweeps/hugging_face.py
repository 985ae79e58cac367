"""Traces each text and image architecture of transformers, shrunk, in inference and in a training step.

One that can't be built or run in eager mode at that size is left out. The backend compiles nothing.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import copy
import inspect
import logging
import sys
import warnings
from typing import Any

import torch
import transformers
from torch.utils._pytree import tree_leaves

import tracer

_SMALL = {
    2: """num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers num_decoder_layers
       num_experts_per_tok""",
    4: """num_attention_heads num_key_value_heads n_head n_heads num_heads encoder_attention_heads
       decoder_attention_heads num_experts num_local_experts n_routed_experts""",
    16: "head_dim d_kv",
    64: """hidden_size d_model n_embd dim intermediate_size d_ff ffn_dim encoder_ffn_dim decoder_ffn_dim
        moe_intermediate_size image_size""",
}
_MOST_PARAMETERS = 40_000_000


def _shrink(config: Any) -> Any:
    for size, names in _SMALL.items():
        for name in names.split():
            with contextlib.suppress(Exception):
                if type(getattr(config, name)) is int:
                    setattr(config, name, size)
    for name in ("layer_types", "mlp_layer_types"):
        if isinstance(kinds := vars(config).get(name), list):
            setattr(config, name, [kinds[0], kinds[-1]])
    for name in getattr(config, "sub_configs", ()):
        _shrink(getattr(config, name, None))
    return config


def _build(kind: str) -> tuple[Any, dict[str, torch.Tensor]]:
    config = _shrink(transformers.AutoConfig.for_model(kind))
    with torch.device("meta"):
        if transformers.AutoModel.from_config(config).num_parameters() > _MOST_PARAMETERS:
            raise MemoryError
    model = transformers.AutoModel.from_config(config)
    takes, inputs = inspect.signature(model.forward).parameters, {}
    if model.main_input_name == "pixel_values":
        side = getattr(config, "image_size", 64)
        inputs["pixel_values"] = torch.randn(2, getattr(config, "num_channels", 3), side, side)
    else:
        inputs |= {"input_ids": torch.randint(3, 20, (2, 8)), "attention_mask": torch.ones(2, 8, dtype=torch.long)}
    if "decoder_input_ids" in takes:
        inputs["decoder_input_ids"] = torch.randint(3, 20, (2, 4))
    return model, inputs


def _step(model: Any, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
    result = next(each for each in tree_leaves(model(**inputs)) if torch.is_tensor(each) and each.is_floating_point())
    if model.training:
        result.square().mean().backward()
    return result.detach()


def _results(step: Any, model: Any, inputs: dict[str, torch.Tensor]) -> list[Any]:
    torch.manual_seed(0)
    results = []
    for _ in range(2):
        model.zero_grad()
        with torch.set_grad_enabled(model.training):
            results.append(step(model, inputs))
    return [results, [each.grad for each in model.parameters()]]


def verdict_of(model: Any, inputs: dict[str, torch.Tensor]) -> str | None:
    """Gives "" for one graph that is compiled once, or for breaks only from a branch on a tensor's value on."""
    try:
        expected = _results(_step, copy.deepcopy(model), inputs)
    except Exception:
        return None
    try:
        with tracer.record() as report:
            actual = _results(tracer.trace(_step, backend="eager"), model, inputs)
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5, equal_nan=True)
    except Exception as error:
        return f"WRONG: {error!r:.200}"
    finally:
        tracer.reset()
    branches = any(each.reason == "tensor-branch" for each in report.breaks)
    excused = ("tensor-branch", "real-backward") if branches else ()
    stops = [each.what for each in (*report.breaks, *report.fallbacks) if each.reason not in excused]
    return next(iter(stops or [f"recompiles: {each.cause}" for each in report.recompiles if not branches]), "")


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.sweeps.hugging_face", description=__doc__)
    parser.add_argument("kinds", nargs="*", help="model types, such as llama; the default is all")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only each Nth architecture")
    options = parser.parse_args()
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    kinds = options.kinds or list(transformers.models.auto.modeling_auto.MODEL_MAPPING_NAMES)[:: max(options.every, 1)]
    counts = collections.Counter[str | None]()
    for kind in kinds:
        try:
            model, inputs = _build(kind)
        except Exception:
            counts[None] += 2
            continue
        for mode in ("inference", "training"):
            counts[verdict := verdict_of(model.train(mode == "training"), inputs)] += 1
            if verdict:
                print(f"{kind}, {mode}: {verdict}", flush=True)
    left_out = counts.pop(None, 0)
    print(f"{counts['']} of {counts.total()} programs are captured as their code allows; {left_out} were left out")
    return int(any(str(verdict).startswith("WRONG") for verdict in counts))


if __name__ == "__main__":
    sys.exit(main())
