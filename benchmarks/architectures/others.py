"""Diffusion, graph, medical imaging and research models."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from benchmarks.architectures.catalogue import Feed, add, add_job, tokens
from benchmarks.workloads import Job

Maker = Callable[[Any], nn.Module]
"""Takes the imported library."""


def _add(module: str, name: str, make: Maker, feed: Feed, trains: bool = True) -> None:
    add(name, module.partition(".")[0], lambda: (make(importlib.import_module(module)), feed), trains)


# Diffusion

_diffusers = functools.partial(_add, "diffusers")
_WIDTHS = {"block_out_channels": (8, 16), "norm_num_groups": 4, "layers_per_block": 1}
_HEADS = {"num_attention_heads": 2, "attention_head_dim": 8, "num_layers": 1, "in_channels": 4}


def _unet(library: Any) -> nn.Module:
    down, up = ("CrossAttnDownBlock2D", "DownBlock2D"), ("UpBlock2D", "CrossAttnUpBlock2D")
    return library.UNet2DConditionModel(
        down_block_types=down, up_block_types=up, cross_attention_dim=8, attention_head_dim=2, **_WIDTHS
    )


def _vae(library: Any) -> nn.Module:
    return library.AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 2, up_block_types=["UpDecoderBlock2D"] * 2, **_WIDTHS
    )


def _flux(library: Any) -> nn.Module:
    return library.FluxTransformer2DModel(
        num_single_layers=1, joint_attention_dim=8, pooled_projection_dim=8, axes_dims_rope=(2, 2, 4), **_HEADS
    )


def _latents(extra: int) -> dict[str, Any]:
    return {
        "sample": torch.randn(2, 4, 8, 8),
        "timestep": 5 + extra,
        "encoder_hidden_states": torch.randn(2, 3 + extra, 8),
    }


def _labelled_latents(extra: int) -> dict[str, Any]:
    steps = torch.randint(10, (2 + extra,))
    return {"hidden_states": torch.randn(2 + extra, 4, 8, 8), "timestep": steps, "class_labels": steps}


def _patches(extra: int) -> dict[str, Any]:
    image = {"hidden_states": torch.randn(2, 6 + extra, 4), "img_ids": torch.rand(6 + extra, 3)}
    text = {"encoder_hidden_states": torch.randn(2, 3, 8), "txt_ids": torch.zeros(3, 3)}
    return image | text | {"pooled_projections": torch.randn(2, 8), "timestep": torch.rand(2)}


def _denoising() -> Job:
    library = importlib.import_module("diffusers")
    unet, scheduler = _unet(library).eval(), library.EulerDiscreteScheduler()

    def denoise(sample: torch.Tensor, timestep: int, encoder_hidden_states: torch.Tensor) -> torch.Tensor:
        scheduler.set_timesteps(2)
        for step in scheduler.timesteps:
            noise = unet(scheduler.scale_model_input(sample, step), step, encoder_hidden_states).sample
            sample = scheduler.step(noise, step, sample).prev_sample
        return sample

    return Job(denoise, _latents)


_diffusers("unet", _unet, _latents)
_diffusers("vae", _vae, lambda extra: {"sample": torch.randn(2 + extra, 3, 8, 8), "sample_posterior": True})
_diffusers("dit", lambda library: library.DiTTransformer2DModel(sample_size=8, **_HEADS), _labelled_latents)
_diffusers("flux", _flux, _patches)
add_job("unet:denoising", "diffusers", _denoising)

# Graphs

_geometric = functools.partial(_add, "torch_geometric.nn")


def _graph(extra: int) -> dict[str, Any]:
    return {"x": torch.randn(10 + extra, 8), "edge_index": torch.randint(10, (2, 24 + 3 * extra))}


def _typed_graph(extra: int) -> dict[str, Any]:
    return _graph(extra) | {"edge_type": torch.arange(24 + 3 * extra) % 3}


def _pooling(library: Any) -> nn.Module:
    steps = [
        (library.TransformerConv(8, 8), "x, edge_index -> x"),
        nn.ReLU(),
        (library.global_mean_pool, "x, batch -> x"),
    ]
    return library.Sequential("x, edge_index, batch", steps)


_geometric("gcn", lambda library: library.GCN(8, 16, 2, dropout=0.1), _graph)
_geometric("gat", lambda library: library.GAT(8, 16, 2, heads=2, v2=True), _graph)
_geometric("graphsage", lambda library: library.GraphSAGE(8, 16, 2, norm="batch_norm", jk="cat"), _graph)
_geometric("gin", lambda library: library.GIN(8, 16, 2), _graph)
_geometric("rgcn", lambda library: library.RGCNConv(8, 8, num_relations=3, num_bases=2), _typed_graph)
_geometric("graph_pooling", _pooling, lambda extra: _graph(extra) | {"batch": torch.arange(10 + extra) // 6})

# Others


def _volumes(name: str, side: int) -> Feed:
    return lambda extra: {name: torch.randn(2 + extra, 1, side, side, side)}


def _augmentation(library: Any) -> nn.Module:
    steps = library.RandomHorizontalFlip(), library.RandomAffine(20, p=1), library.RandomGaussianBlur(3, (0.5, 1), p=1)
    return nn.Sequential(*steps)


def _decoder(library: Any) -> nn.Module:
    layers = library.Decoder(dim=32, depth=2, heads=2, rotary_pos_emb=True, ff_glu=True, attn_qk_norm=True)
    return library.AutoregressiveWrapper(library.TransformerWrapper(num_tokens=64, max_seq_len=32, attn_layers=layers))


_add(
    "monai.networks.nets",
    "segresnet",
    lambda library: library.SegResNet(blocks_down=(1, 1), blocks_up=(1,)),
    _volumes("x", 8),
)
_add(
    "monai.networks.nets",
    "unet3d",
    lambda library: library.UNet(3, 1, 2, (4, 8), (2,), num_res_units=1),
    _volumes("x", 8),
)
_add(
    "kornia.augmentation", "augmentation", _augmentation, lambda extra: {"input": torch.rand(2 + extra, 3, 8, 8)}, False
)
_add("x_transformers", "x_decoder", _decoder, lambda extra: {"x": tokens(8 + extra)})
