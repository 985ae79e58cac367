"""What the user chose in `trace(...)`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Settings:
    """The arguments of `trace`, with `options` as pairs. `tracer.api.trace` says what each means."""

    backend: str | Callable[..., Any] = "inductor"
    fullgraph: bool = False
    dynamic: bool | None = None
    mode: str | None = None
    options: tuple[tuple[str, Any], ...] = ()
    verify: bool = False
    background: bool = False
    name: str | None = None
    recompile_limit: int | None = None
