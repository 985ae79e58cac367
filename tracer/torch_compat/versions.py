"""The versions of torch that this package has been checked against, and the functions that some of them lack."""

from __future__ import annotations

import functools
import re
import warnings

import torch

from tracer.errors import TracerWarning

OLDEST, NEWEST = (2, 11), (2, 14)


def torch_is_in(since: str, before: str | None) -> bool:
    """Whether torch's version is `since` or later, and earlier than `before` if that is given."""
    return torch.__version__ >= since and (before is None or torch.__version__ < before)


def torch_build() -> tuple[str, str]:
    """The version and the commit, which tell one build of torch from another."""
    return str(torch.__version__), torch.version.git_version


@functools.cache
def warn_if_untested() -> None:
    """Warns, once in a process, if torch's version is outside the tested range."""
    version = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))
    if not OLDEST <= version <= NEWEST:
        message = (
            f"tracer has not been tested with torch {torch.__version__}, and calls parts of torch that change between "
            f"versions. The newest that it knows is {NEWEST[0]}.{NEWEST[1]}. `verify=True` checks the compiled graphs."
        )
        warnings.warn(message, TracerWarning, stacklevel=4)


def clone_all(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """Copies tensors without their autograd history, in one call where torch has such an operator."""
    with torch._C.DisableTorchFunction(), torch.no_grad():
        if hasattr(torch, "_foreach_clone"):
            return list(torch._foreach_clone(tensors))
        return [tensor.clone() for tensor in tensors]
