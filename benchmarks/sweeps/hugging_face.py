"""Traces each text, image and audio architecture of transformers, shrunk, in inference and in a training step."""

from __future__ import annotations

import contextlib
import inspect
import sys
from typing import Any

import torch
import transformers

from benchmarks.sweeps.verdicts import MOST_PARAMETERS, Inputs, sweep

_SMALL = {
    2: """num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers num_decoder_layers
       num_experts_per_tok""",
    4: """num_attention_heads num_key_value_heads n_head n_heads num_heads encoder_attention_heads
       decoder_attention_heads num_experts num_local_experts n_routed_experts""",
    16: "head_dim d_kv",
    64: """hidden_size d_model n_embd dim intermediate_size d_ff ffn_dim encoder_ffn_dim decoder_ffn_dim
        moe_intermediate_size image_size""",
}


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


def _build(kind: str) -> tuple[Any, Inputs]:
    config = _shrink(transformers.AutoConfig.for_model(kind))
    with torch.device("meta"):
        if transformers.AutoModel.from_config(config).num_parameters() > MOST_PARAMETERS:
            raise MemoryError
    model = transformers.AutoModel.from_config(config)
    takes, inputs = inspect.signature(model.forward).parameters, {}
    if model.main_input_name == "pixel_values":
        side = getattr(config, "image_size", 64)
        inputs["pixel_values"] = torch.randn(2, getattr(config, "num_channels", 3), side, side)
    elif model.main_input_name == "input_values":
        inputs["input_values"] = torch.randn(2, 4000)
    else:
        inputs |= {"input_ids": torch.randint(3, 20, (2, 8)), "attention_mask": torch.ones(2, 8, dtype=torch.long)}
    if "decoder_input_ids" in takes:
        inputs["decoder_input_ids"] = torch.randint(3, 20, (2, 4))
    return model, inputs


if __name__ == "__main__":
    kinds = list(transformers.models.auto.modeling_auto.MODEL_MAPPING_NAMES)
    sys.exit(sweep("hugging_face", __doc__, kinds, _build))
