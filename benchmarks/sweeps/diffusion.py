"""Traces each model class of diffusers, shrunk, in inference and in a training step.

The classes take their inputs in many forms, so the usual ones are tried until one runs.
"""

from __future__ import annotations

import contextlib
import inspect
import itertools
import sys
from collections.abc import Iterator
from typing import Any

import diffusers
import torch

from benchmarks.sweeps.verdicts import MOST_PARAMETERS, Inputs, sweep

_WIDTH = 32
_SMALL = {
    1: "num_layers num_single_layers num_refiner_layers num_mmdit_layers num_single_dit_layers layers_per_block",
    2: "num_attention_heads num_cross_attention_heads num_key_value_heads",
    8: "sample_size sample_height sample_width",
    _WIDTH: """cross_attention_dim caption_channels joint_attention_dim text_embed_dim text_dim pooled_projection_dim
        ffn_dim base_dim""",
}


def _shrunk(cls: Any) -> dict[str, Any]:
    defaults = {name: each.default for name, each in inspect.signature(cls.__init__).parameters.items()}
    options = {
        name: size for size, names in _SMALL.items() for name in names.split() if type(defaults.get(name)) is int
    }
    return options | {
        name: (_WIDTH,) * len(each) for name, each in defaults.items() if name.endswith("block_out_channels")
    }


def _candidates(model: Any) -> Iterator[Inputs]:
    first, *others = inspect.signature(model.forward).parameters.values()
    channels, head = model.config.get("in_channels") or 3, model.config.get("attention_head_dim")
    shapes = [
        (channels, 8, 8),
        (channels, 1, 8, 8),
        (1, channels, 8, 8),
        (16, channels),
        (channels, 32, 32),
        (channels, 64),
    ]
    known: Inputs = {
        "timestep": torch.tensor([3, 7]),
        "pooled_projections": torch.randn(2, _WIDTH),
        "encoder_attention_mask": torch.ones(2, 6, dtype=torch.bool),
        "img_ids": torch.zeros(16, 3),
        "txt_ids": torch.zeros(6, 3),
    }
    optional = [{}, {"guidance": torch.ones(2)}, {"class_labels": torch.tensor([1, 2])}]
    widths = [_WIDTH, 2 * head] if type(head) is int else [_WIDTH]
    for shape, extra, width in itertools.product(shapes, optional, widths):
        given = known | extra | {"encoder_hidden_states": torch.randn(2, 6, width)}
        yield {first.name: torch.randn(2, *shape)} | {
            each.name: given[each.name] for each in others if each.name in given
        }


def _build(kind: str) -> tuple[Any, Inputs]:
    cls = getattr(diffusers, kind)
    with torch.device("meta"):
        if cls(**_shrunk(cls)).num_parameters() > MOST_PARAMETERS:
            raise MemoryError
    model = cls(**_shrunk(cls))
    for inputs in _candidates(model):
        with contextlib.suppress(Exception), torch.no_grad():
            model(**inputs)
            return model, inputs
    raise TypeError(f"{kind} takes none of the usual inputs")


def _kinds() -> Iterator[str]:
    for name in dir(diffusers.models):
        with contextlib.suppress(Exception):
            if issubclass(getattr(diffusers.models, name), diffusers.ModelMixin):
                yield name


if __name__ == "__main__":
    sys.exit(sweep("diffusion", __doc__, sorted(_kinds()), _build))
