"""Models of text, images and audio from `transformers`, with their losses, caches and `generate`."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import torch
from torch import nn

from benchmarks.architectures.catalogue import Feed, add, add_job, tokens
from benchmarks.workloads import Job

_IDS = {"vocab_size": 64, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
_TEXT = _IDS | _SMALL
_DECODER = _TEXT | {"num_key_value_heads": 1, "head_dim": 16}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
_IMAGE = _SMALL | {"image_size": 32, "patch_size": 8}
_BOTH_STACKS = {"d_model": 32} | {
    f"{stack}_{name}": size
    for stack in ("encoder", "decoder")
    for name, size in (("layers", 2), ("attention_heads", 2), ("ffn_dim", 48))
}
_WAVE = _TEXT | {"conv_dim": (8, 8), "conv_stride": (4, 2), "conv_kernel": (6, 3), "mask_time_length": 2}
_WAVE |= {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
_STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}


def _text(extra: int) -> dict[str, Any]:
    ids = tokens(8 + extra)
    mask = torch.ones_like(ids)
    mask[0, :2] = 0
    return {"input_ids": ids, "attention_mask": mask, "labels": ids}


def _translation(extra: int) -> dict[str, Any]:
    return _text(extra) | {"labels": tokens(5 + extra)}


def _images(extra: int) -> dict[str, Any]:
    return {"pixel_values": torch.randn(2 + extra, 3, 32, 32), "labels": torch.randint(2, (2 + extra,))}


def _segments(extra: int) -> dict[str, Any]:
    return _images(extra) | {"labels": torch.randint(2, (2 + extra, 32, 32))}


def _unlabelled_images(extra: int) -> dict[str, Any]:
    return {"pixel_values": _images(extra)["pixel_values"]}


def _captions(extra: int) -> dict[str, Any]:
    return {"input_ids": tokens(6 + extra), "pixel_values": torch.randn(2, 3, 32, 32), "return_loss": True}


def _prompts_with_images(extra: int) -> dict[str, Any]:
    ids = torch.cat([torch.full((2, 16), 63), tokens(4 + extra)], dim=1)
    return {"input_ids": ids, "pixel_values": torch.randn(2, 3, 32, 32), "labels": ids}


def _waves(extra: int) -> dict[str, Any]:
    return {"input_values": torch.randn(2, 200 + 40 * extra), "labels": tokens(4)}


def _spectrograms(extra: int) -> dict[str, Any]:
    return {"input_features": torch.randn(2, 8, 20), "labels": tokens(4 + extra)}


def _series(extra: int) -> dict[str, Any]:
    return {"past_values": torch.randn(2 + extra, 16, 2), "future_values": torch.randn(2 + extra, 4, 2)}


MODELS: dict[str, tuple[str, dict[str, Any], Feed]] = {
    "bert": ("BertForMaskedLM", _TEXT, _text),
    "deberta": ("DebertaV2ForMaskedLM", _TEXT | {"relative_attention": True, "position_buckets": 4}, _text),
    "modernbert": ("ModernBertForMaskedLM", _TEXT | {"local_attention": 4}, _text),
    "longformer": ("LongformerForMaskedLM", _TEXT | {"attention_window": 4}, _text),
    "xlnet": ("XLNetLMHeadModel", _IDS | {"d_model": 32, "n_layer": 2, "n_head": 2, "d_inner": 48}, _text),
    "gpt2": ("GPT2LMHeadModel", _IDS | {"n_embd": 32, "n_layer": 2, "n_head": 2}, _text),
    "opt": ("OPTForCausalLM", _TEXT | {"ffn_dim": 48, "word_embed_proj_dim": 32}, _text),
    "bloom": ("BloomForCausalLM", _IDS | {"hidden_size": 32, "n_layer": 2, "n_head": 2}, _text),
    "llama": ("LlamaForCausalLM", _DECODER, _text),
    "gemma3": ("Gemma3ForCausalLM", _DECODER | {"sliding_window": 4}, _text),
    "qwen3_moe": ("Qwen3MoeForCausalLM", _DECODER | _EXPERTS | {"num_experts": 4}, _text),
    "deepseek_v3": (
        "DeepseekV3ForCausalLM",
        _TEXT
        | _EXPERTS
        | {"num_key_value_heads": 2, "n_routed_experts": 4, "n_group": 2, "topk_group": 1, "first_k_dense_replace": 1}
        | {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 8},
        _text,
    ),
    "mamba": ("MambaForCausalLM", _IDS | {"hidden_size": 16, "num_hidden_layers": 2, "state_size": 4}, _text),
    "t5": (
        "T5ForConditionalGeneration",
        _IDS | {"d_model": 32, "d_kv": 16, "d_ff": 48, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 0},
        _translation,
    ),
    "bart": ("BartForConditionalGeneration", _IDS | _BOTH_STACKS, _translation),
    "vit": ("ViTForImageClassification", _IMAGE, _images),
    "dinov2": ("Dinov2ForImageClassification", _IMAGE | {"image_size": 48}, _images),
    "mae": (
        "ViTMAEForPreTraining",
        _IMAGE | {f"decoder_{name}": size for name, size in _SMALL.items()},
        _unlabelled_images,
    ),
    "swin": (
        "SwinForImageClassification",
        {"image_size": 32, "embed_dim": 8, "depths": [2, 1], "num_heads": [1, 2], "window_size": 4},
        _images,
    ),
    "resnet": ("ResNetForImageClassification", _STAGES | {"embedding_size": 8}, _images),
    "convnext": ("ConvNextV2ForImageClassification", _STAGES | {"num_stages": 2, "drop_path_rate": 0.1}, _images),
    "segformer": (
        "SegformerForSemanticSegmentation",
        _STAGES
        | {"num_encoder_blocks": 2, "num_attention_heads": [1, 2], "sr_ratios": [2, 1], "decoder_hidden_size": 8},
        _segments,
    ),
    "yolos": ("YolosForObjectDetection", _IMAGE | {"image_size": [48, 48]}, _unlabelled_images),
    "clip": ("CLIPModel", {"text_config": _TEXT, "vision_config": _IMAGE, "projection_dim": 16}, _captions),
    "llava": (
        "LlavaForConditionalGeneration",
        {
            "text_config": _DECODER | {"model_type": "llama"},
            "vision_config": _IMAGE | {"model_type": "clip_vision_model"},
            "image_token_index": 63,
        },
        _prompts_with_images,
    ),
    "wav2vec2": ("Wav2Vec2ForCTC", _WAVE, _waves),
    "wavlm": ("WavLMForCTC", _WAVE, _waves),
    "whisper": (
        "WhisperForConditionalGeneration",
        _IDS | _BOTH_STACKS | {"num_mel_bins": 8, "max_source_positions": 10, "decoder_start_token_id": 1},
        _spectrograms,
    ),
    "patchtst": (
        "PatchTSTForPrediction",
        {"num_input_channels": 2, "context_length": 16, "prediction_length": 4, "d_model": 16, "ffn_dim": 16}
        | {"patch_length": 4, "patch_stride": 4, "num_hidden_layers": 2},
        _series,
    ),
}
_GENERATION: dict[str, tuple[str, dict[str, Any]]] = {
    "llama:greedy": ("llama", {}),
    "llama:static_cache": ("llama", {"cache_implementation": "static", "disable_compile": True}),
    "gpt2:sampling": ("gpt2", {"do_sample": True, "top_k": 8, "top_p": 0.9, "repetition_penalty": 1.2}),
    "t5:beams": ("t5", {"num_beams": 2}),
}


def build(name: str) -> tuple[nn.Module, Feed]:
    class_name, options, feed = MODELS[name]
    model_class = getattr(importlib.import_module("transformers"), class_name)
    return model_class(model_class.config_class(**options)), feed


def _generation(name: str, options: dict[str, Any]) -> Job:
    model: Any = build(name)[0].eval()

    def generate(input_ids: torch.Tensor, attention_mask: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return model.generate(input_ids, attention_mask=attention_mask, min_new_tokens=6, max_new_tokens=6, **options)

    return Job(generate, _text)


def _checkpointed() -> tuple[nn.Module, Feed]:
    model: Any = build("llama")[0]
    model.gradient_checkpointing_enable()
    return model, _text


def _lora() -> tuple[nn.Module, Feed]:
    peft = importlib.import_module("peft")
    return peft.get_peft_model(build("llama")[0], peft.LoraConfig(task_type="CAUSAL_LM", lora_dropout=0.1)), _text


for _name in MODELS:
    add(_name, "transformers", functools.partial(build, _name))
for _name, _arguments in _GENERATION.items():
    add_job(_name, "transformers", functools.partial(_generation, *_arguments))
add("llama_checkpointed", "transformers", _checkpointed)
add("llama_lora", "peft", _lora)
