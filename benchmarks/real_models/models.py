"""Models at their real widths, where the kernels decide the time. Weights are random, and some have fewer layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from benchmarks.workloads import Job

Size = Callable[[int, int], int]
"""Gives a size for a step, from its usual value."""


def _model(kind: str, device: str, **settings: Any) -> Any:
    model_class = getattr(transformers, kind)
    return model_class(model_class.config_class(**settings)).eval().to(device)


def _tokens(batch: int, length: int, device: str) -> Tensor:
    return torch.randint(3, 1000, (batch, length)).to(device)


def gpt2_prompt(device: str, size: Size) -> Job:
    model = _model("GPT2LMHeadModel", device, n_layer=6, use_cache=False)
    return Job(model, lambda step: (_tokens(1, size(64, step), device),))


def llama_next_token(device: str, size: Size) -> Job:
    widths = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
    model = _model("LlamaForCausalLM", device, **widths, num_hidden_layers=8, vocab_size=49152)
    cache = transformers.DynamicCache(config=model.config)
    with torch.no_grad():
        model(_tokens(1, 32, device), past_key_values=cache)
    return Job(model, lambda step: {"input_ids": _tokens(1, 1, device), "past_key_values": cache, "use_cache": True})


def bert_batch(device: str, size: Size) -> Job:
    return Job(_model("BertModel", device, num_hidden_layers=4), lambda step: (_tokens(4, size(128, step), device),))


def resnet50_image(device: str, size: Size) -> Job:
    model = _model("ResNetForImageClassification", device)
    return Job(model, lambda step: (torch.randn(1, 3, 224, size(224, step)).to(device),))


def bert_fine_tuning(device: str, size: Size) -> Job:
    settings = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, "num_hidden_layers": 2}
    model = _model("BertForSequenceClassification", device, **settings, problem_type="single_label_classification")
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-5, eps=1e-4)

    def train(tokens: Tensor, labels: Tensor) -> tuple[Tensor]:
        loss = model(tokens, labels=labels).loss
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return (loss.detach(),)

    return Job(train, lambda step: (_tokens(4, size(64, step), device), torch.randint(2, (4,)).to(device)), grad=True)


MODELS = {each.__name__: each for each in (gpt2_prompt, llama_next_token, bert_batch, resnet50_image, bert_fine_tuning)}
