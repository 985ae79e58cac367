"""Real programs to compile: optimizers, a speech model, Hugging Face models, training steps, messy code.

A workload is a function that builds a `Job`. The runners seed the random generators before they
build it and before each step, so two builds behave alike. Its demands are what an ideal tracer can
reach: Python must wait for a graph only where it branches on a tensor's value.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import logging
import logging.handlers
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from examples.clippy import Clippy, recommender_parameters
from examples.gpt import GPT, Training
from examples.shampoo import Shampoo
from examples.speech import SpeechToText


@dataclasses.dataclass(frozen=True)
class Job:
    """`target` is what gets compiled.

    `feed(step)` does what the user does between calls, and gives the next arguments: a tuple or a
    dict of keywords. `state()` gives what a call changes besides its result.
    """

    target: Callable[..., Any]
    feed: Callable[[int], tuple[Any, ...] | dict[str, Any]]
    state: Callable[[], Any] = tuple
    grad: bool = False

    def prepare(self, function: Callable[..., Any], step: int) -> Callable[[], Any]:
        """The call of `function` (the target, compiled or not) for this step, ready to time."""
        _seed(step + 1)
        torch.set_grad_enabled(self.grad)
        given = self.feed(step)
        return functools.partial(function, **given) if isinstance(given, dict) else functools.partial(function, *given)

    def observe(self, result: Any) -> dict[str, Any]:
        return {"result": _freeze(result), "state": _freeze(self.state())}


@dataclasses.dataclass(frozen=True)
class Workload:
    """Demands: at most `graphs` graph runs a call, `share` of aten ops in graphs, `compiles` in all."""

    builder: Callable[[], Job]
    steps: int = 4
    graphs: int = 1
    share: float = 0.98
    compiles: int = 1
    tolerance: float = 1e-3  # Through Inductor, which reorders arithmetic.

    def build(self) -> Job:
        _seed(0)
        torch.set_grad_enabled(True)
        return self.builder()


class Registry(dict[str, Workload]):
    def add(self, **demands: Any) -> Callable[[Callable[[], Job]], Callable[[], Job]]:
        def register(builder: Callable[[], Job]) -> Callable[[], Job]:
            self[builder.__name__] = Workload(builder, **demands)
            return builder

        return register


def select(text: str) -> dict[str, Workload]:
    """The workloads whose names hold one of the comma-separated texts."""
    return {name: workload for name, workload in WORKLOADS.items() if any(part in name for part in text.split(","))}


def _seed(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def _freeze(value: Any) -> Any:
    """A copy, in plain containers, that later steps can't change. Types are kept by name."""
    if isinstance(value, Tensor):
        return value.detach().clone().requires_grad_(value.requires_grad)
    if isinstance(value, Mapping):
        return type(value).__name__, {key: _freeze(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value).__name__, [_freeze(item) for item in value]
    if callable(value):
        return getattr(value, "__qualname__", type(value).__name__)
    if hasattr(value, "__dict__"):
        return type(value).__name__, {key: _freeze(item) for key, item in sorted(vars(value).items())}
    return value


def optimizer_state(optimizer: torch.optim.Optimizer) -> list[Any]:
    """Parameters, gradients, state and learning rates."""
    return [
        (group["lr"], [(p, p.grad, sorted(optimizer.state.get(p, {}).items())) for p in group["params"]])
        for group in optimizer.param_groups
    ]


def stepping(optimizer: torch.optim.Optimizer, scheduler: Any = None) -> Job:
    """`optimizer.step` alone, on random gradients."""

    def feed(step: int) -> tuple[()]:
        if scheduler is not None and step:
            scheduler.step()
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                parameter.grad = torch.randn(parameter.shape)
        return ()

    return Job(optimizer.step, feed, lambda: optimizer_state(optimizer), grad=True)


def _cycle(values: Sequence[Any], step: int) -> Any:
    return values[step % len(values)]


WORKLOADS = Registry()
workload = WORKLOADS.add


# Optimizers


def _mlp(*widths: int) -> nn.Sequential:
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.GELU())]
    return nn.Sequential(*layers[:-1])


@workload(steps=3)
def clippy_step() -> Job:
    return stepping(Clippy(recommender_parameters(), lr=0.01))


# Compiles: the step that makes the state, one with new roots, one without.
# Inductor in torch 2.13 gets this wrong: it fuses `x.add(a @ b, alpha=c)`, as in `lerp_`, and drops `c`.
@workload(steps=11, share=0.95, compiles=3)
def shampoo_step() -> Job:
    return stepping(Shampoo(_mlp(128, 128, 10).parameters(), lr=0.01, block=64, frequency=3))


# Compiles: the step that makes the state, then one for every rate.
@workload(steps=12, share=0.95, compiles=2)
def adamw_scheduled_step() -> Job:
    optimizer = torch.optim.AdamW(_mlp(64, 128, 128, 10).parameters(), lr=1e-2)
    return stepping(optimizer, torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=1000))


# Speech to text


# The results are small probabilities, hence the tight tolerance.
@workload(compiles=2, tolerance=2e-5)
def silero_stt() -> Job:
    samples = 16000, 24400, 19999, 32000
    return Job(SpeechToText().eval(), lambda step: (torch.randn(1, _cycle(samples, step)) * 0.1,))


# Hugging Face. Imported late, so that the other workloads don't pay for it.


def _pretrained(kind: str, name: str) -> nn.Module:
    import transformers

    transformers.logging.disable_progress_bar()
    return getattr(transformers, kind).from_pretrained(name).eval()


def _small_decoder(family: str, **extra: Any) -> nn.Module:
    import transformers

    sizes = {"vocab_size": 1000, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 4}
    config = transformers.AutoConfig.for_model(family, num_attention_heads=4, num_key_value_heads=2, **sizes, **extra)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def _tokens(batch: int, length: int) -> Tensor:
    return torch.randint(3, 1000, (batch, length))


def _padded(batch: int, length: int) -> dict[str, Tensor]:
    lengths = torch.linspace(length, length // 2, batch)
    return {"input_ids": _tokens(batch, length), "attention_mask": (torch.arange(length) < lengths[:, None]).long()}


@workload(steps=3)
def distilgpt2() -> Job:
    return Job(_pretrained("AutoModelForCausalLM", "distilbert/distilgpt2"), lambda step: (_tokens(1, 64),))


@workload(steps=6, compiles=2)
def minilm_varying() -> Job:
    sizes = (4, 24), (3, 57), (8, 12), (2, 130), (5, 33), (4, 64)
    model = _pretrained("AutoModel", "sentence-transformers/all-MiniLM-L6-v2")
    return Job(model, lambda step: _padded(*_cycle(sizes, step)))


@workload(steps=3)
def resnet50() -> Job:
    model = _pretrained("AutoModelForImageClassification", "microsoft/resnet-50")
    return Job(model, lambda step: (torch.randn(1, 3, 224, 224),))


@workload(steps=3)
def t5_small() -> Job:
    model = _pretrained("AutoModelForSeq2SeqLM", "google-t5/t5-small")
    return Job(model, lambda step: {**_padded(2, 32), "labels": _tokens(2, 12)})


# Compiles: the prompt, the first token, then one for every cache length.
@workload(steps=12, compiles=3)
def llama_decode() -> Job:
    """The model is compiled, and the user's loop gives it a prompt and then one token at a time."""
    from transformers import DynamicCache

    model = _small_decoder("llama")
    caches = []

    def feed(step: int) -> dict[str, Any]:
        if starting := step % 8 == 0:
            caches[:] = [DynamicCache(config=model.config)]
        return {"input_ids": _tokens(1, 16 if starting else 1), "past_key_values": caches[0], "use_cache": True}

    return Job(model, feed, lambda: caches)


# Python branches on a tensor four times while it sets up, and after each of eight tokens.
@workload(steps=3, graphs=13, share=0.9, compiles=10)
def llama_generate() -> Job:
    options = {"max_new_tokens": 8, "do_sample": False, "pad_token_id": 0}
    return Job(_small_decoder("llama").generate, lambda step: {**_padded(1, 16), **options})


@workload(compiles=2)
def mixtral_moe() -> Job:
    model = _small_decoder("mixtral", num_local_experts=8, num_experts_per_tok=2)
    return Job(model, lambda step: (_tokens(2, _cycle((16, 23, 9, 40), step)),))


# Whole training steps


def _training(model: nn.Module, feed: Callable[[int], tuple[Tensor, Tensor]]) -> Job:
    training = Training(model)

    def state() -> Any:
        return training.losses, training.scheduler.last_epoch, optimizer_state(training.optimizer)

    return Job(training.step, feed, state, grad=True)


# Nothing here branches on a tensor. Compiles: the step that makes the state, then one for every rate.
@workload(steps=12, share=0.95, compiles=2)
def train_mlp() -> Job:
    return _training(_mlp(256, 512, 512, 10), lambda step: (torch.randn(64, 256), torch.randint(10, (64,))))


@workload(steps=12, share=0.95, compiles=2)
def train_small() -> Job:
    """So small that the time between kernels decides, as it does for larger models on a GPU."""
    return _training(_mlp(32, 64, 64, 10), lambda step: (torch.randn(16, 32), torch.randint(10, (16,))))


@workload(steps=12, share=0.95, compiles=2)
def train_gpt() -> Job:
    def feed(step: int) -> tuple[Tensor, Tensor]:
        text = _tokens(4, 33)
        return text[:, :-1].contiguous(), text[:, 1:].contiguous()

    return _training(GPT(1000, width=64, depth=2), feed)


# Research code


class Damped(nn.Module):
    """Prints, logs and branches on a tensor's value, in a loop three calls below the compiled one."""

    def __init__(self, width: int, depth: int, log: logging.Logger) -> None:
        super().__init__()
        self.embed, self.head = nn.Linear(width, width), nn.Linear(width, 10)
        layers = (nn.Sequential(nn.LayerNorm(width), *_mlp(width, width, width)) for _ in range(depth))
        self.layers = nn.ModuleList(layers)
        self.log, self.damped = log, 0

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.encode(x)).log_softmax(-1)

    def encode(self, x: Tensor) -> Tensor:
        return self.trunk(self.embed(x).tanh()).mean(1)

    def trunk(self, x: Tensor) -> Tensor:
        for index, layer in enumerate(self.layers):
            x = x + self.update(index, layer, x)
        return x

    def update(self, index: int, layer: nn.Module, x: Tensor) -> Tensor:
        change = layer(x)
        self.log.info("layer %d: shape %s", index, tuple(change.shape))
        if change[0, 0].mean() > 0:
            print(f"damping layer {index}")
            self.damped += 1
            change = change * torch.sigmoid(-change.norm(dim=-1, keepdim=True))
        return change


# Six branches cut a call into seven graphs. Compiles: the first, and both sides of each branch.
@workload(steps=16, graphs=7, share=0.9, compiles=13)
def messy_research() -> Job:
    log, handler = logging.Logger("research"), logging.handlers.BufferingHandler(capacity=1 << 30)
    log.addHandler(handler)
    model = Damped(64, depth=6, log=log)

    def state() -> tuple[int, list[str]]:
        return model.damped, [record.getMessage() for record in handler.buffer]

    return Job(model, lambda step: (torch.randn(8, 16, 64),), state)
