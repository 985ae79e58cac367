"""Tells AOTAutograd which inputs keep their address, in the form that it expects from Dynamo."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass

from torch._guards import GuardSource, Source
from torch.fx import GraphModule


@dataclass(frozen=True)
class InputSource(Source):
    """Names a graph input by its position, where AOTAutograd expects one of Dynamo's sources."""

    position: int

    @property
    def _name_template(self) -> str:
        return f"inputs[{self.position}]"

    @property
    def guard_source(self) -> GuardSource:
        return GuardSource.LOCAL


def mark_static_inputs(module: GraphModule, static: Container[int]) -> None:
    """Marks the inputs that CUDA graphs read in place, recording again if one moves. Other inputs are copied in."""
    module.meta["dynamo_compile_id"] = None
    module._param_name_to_source = {}  # type: ignore[assignment]
    for position, node in enumerate(module.graph.find_nodes(op="placeholder")):
        node._dynamo_source = InputSource(position)
        if position in static:
            node.meta["tensor_dict"] = {"_dynamo_static_input_type": "unguarded"}
