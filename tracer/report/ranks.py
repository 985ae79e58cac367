"""Tells the processes of a distributed job apart."""

from __future__ import annotations

import os


def own_rank() -> int | None:
    """This process's rank, if a launcher such as torchrun started several."""
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    return int(rank) if rank.isdecimal() and size.isdecimal() and int(size) > 1 else None
