"""The private functions of `torch.func` at which the tracer takes over from torch's Python."""

from __future__ import annotations

import inspect

from torch._functorch import eager_transforms, vmap
from torch.nn.utils import _named_member_accessor
from torch.utils import _pytree

VMAP = vmap._flat_vmap
GRAD_AND_VALUE = inspect.unwrap(eager_transforms.grad_and_value_impl)
JVP = eager_transforms._jvp_with_argnums
VJP = inspect.unwrap(eager_transforms._vjp_with_argnums)

LOAD_DECOMPOSITIONS = vmap.lazy_load_decompositions
WITHOUT_HOOKS = vmap.doesnt_support_saved_tensors_hooks(print)
SWAP_TENSOR = _named_member_accessor.swap_tensor

choose_arguments = eager_transforms._slice_argnums
broadcast_to_tree = _pytree._broadcast_to_and_flatten
