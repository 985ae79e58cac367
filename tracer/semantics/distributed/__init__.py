"""Models of `torch.distributed`. Importing a module registers its models."""

import torch

if torch.distributed.is_available():
    from tracer.semantics.distributed import collectives, dtensors, groups, wrappers

    __all__ = ["collectives", "dtensors", "groups", "wrappers"]
