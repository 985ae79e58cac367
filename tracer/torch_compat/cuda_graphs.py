"""Where torch's versions differ in the state of CUDA graphs."""

from __future__ import annotations

import threading
from collections import defaultdict

import torch
from torch._inductor import cudagraph_trees


def prepare_thread_for_cuda_graphs() -> None:
    """Gives this thread the state of CUDA graphs, which torch 2.11 makes only for the thread that imports them."""
    local = cudagraph_trees.local
    for name, make in (("tree_manager_containers", dict), ("tree_manager_locks", lambda: defaultdict(threading.Lock))):
        if not hasattr(local, name) and not torch._C._is_key_in_tls(name):
            setattr(local, name, make())
            torch._C._stash_obj_in_tls(name, getattr(local, name))
