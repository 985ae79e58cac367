"""`torch.func`: the function is traced once, on single examples, and torch's real transform is applied to its graph.

Torch's own Python is traced down to four functions, so `jacrev`, `hessian`, chunking and most checks come with it.
"""

from __future__ import annotations

import contextlib
import inspect
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._functorch import eager_transforms
from torch._functorch import vmap as vmaps
from torch.nn.utils._named_member_accessor import swap_tensor
from torch.utils import _pytree as pytree

from tracer.recording.modes import GRAD
from tracer.semantics import tables
from tracer.semantics.frames import Keywords, inline
from tracer.semantics.iteration import all_items
from tracer.semantics.models.callables import keywords_of
from tracer.semantics.operators import is_true
from tracer.semantics.registry import Looked, Model, intercepts, models
from tracer.semantics.scalars import constant_of
from tracer.semantics.space import Mismatch, Outcome, Space
from tracer.semantics.tensors.calls import function_operator, record
from tracer.semantics.tensors.compiler import wrapped_function
from tracer.semantics.tensors.operators import TensorBase
from tracer.semantics.transforms.bodies import (
    Body,
    close,
    flatten,
    plain_tensors,
    record_higher_order,
    switched,
    unflatten,
)
from tracer.semantics.transforms.regions import Refusal, all_or_nothing
from tracer.torch_compat.higher_order import Grad, Jvp, Vjp, Vmap
from tracer.torch_compat.metadata import TensorMeta
from tracer.variables import (
    FALSE,
    NONE,
    ConstantVariable,
    DictVariable,
    InputScalar,
    ListVariable,
    TensorVariable,
    TupleVariable,
    VariableTracker,
    boolean,
)

_INDEX = function_operator(torch.ops.aten.index.Tensor)
_CLONE = function_operator(torch.clone)


@contextlib.contextmanager
def _transforming(space: Space, name: str) -> Iterator[Refusal]:
    outer = space.modes.transforms
    space.modes.transforms = (*outer, name)
    try:
        with all_or_nothing(name) as refusal:
            yield refusal
    finally:
        space.modes.transforms = outer


@models(torch._C._are_functorch_transforms_active)
def _are_transforms_active(space: Space) -> VariableTracker:
    return boolean(space.modes.transforms)


@models(torch._C._functorch.unwrap_if_dead)
def _unwrap_if_dead(space: Space, tensor: TensorVariable) -> VariableTracker:
    return tensor


@models(vmaps.lazy_load_decompositions)
def _load_decompositions(space: Space) -> VariableTracker:
    """The real `vmap` in the graph sees to it."""
    return NONE


@models(vmaps.doesnt_support_saved_tensors_hooks(print))
def _without_hooks(space: Space, /, *args: VariableTracker, **kwargs: VariableTracker) -> Outcome:
    """The real transform in the graph makes this check."""
    return space.begin(wrapped_function(space, "f"), args, kwargs)


@models(swap_tensor)
def _swap_tensor(
    space: Space, module: Looked, name: str, tensor: VariableTracker, /, allow_missing: bool = False
) -> Outcome:
    """`functional_call` puts every tensor back, so where no break can come between the two, neither is an effect."""
    function: Any = space.callee
    if space.modes.transforms and isinstance(space.look(tensor), TensorVariable):
        for holder in ("_parameters", "_buffers"):
            table: Any = space.look(space.apply(getattr, module, ConstantVariable(holder)))
            if isinstance(table, DictVariable) and (old := tables.find(space, table, name)) is not None:
                tables.store(space, table, name, ConstantVariable(name), tensor)
                space.guards.note_change(table)
                return old
    return inline(space, function, (module, ConstantVariable(name), tensor, boolean(allow_missing)), {})


@intercepts
def _index_by_examples(function: Any, model: Model) -> Model:
    """Torch reads the number out of a 0-d index, but under `vmap` such a tensor may stand for many numbers."""
    if function is not TensorBase.__getitem__:
        return model

    def indexing(space: Space, args: Sequence[VariableTracker], kwargs: Keywords) -> Outcome:
        if "vmap" not in space.modes.transforms or len(args) != 2:
            return model(space, args, kwargs)
        tensor, index = map(space.look, args)
        items = [space.look(item) for item in all_items(space, index)] if isinstance(index, TupleVariable) else [index]
        if not any(map(_is_number, items)) or not all(
            _is_number(item) or item.cls.value in (int, slice) for item in items
        ):
            return model(space, args, kwargs)
        for dim, item in reversed(list(enumerate(items))):
            if _is_number(item):
                tensor = record(space, _INDEX, [tensor, ListVariable([*[NONE] * dim, items.pop(dim)])])
        return model(space, (tensor, TupleVariable(items)), kwargs)

    return indexing


def _is_number(item: VariableTracker) -> bool:
    return isinstance(item, TensorVariable) and not item.meta.shape and item.meta.dtype in (torch.int64, torch.int32)


def _tensors_among(space: Space, leaves: Sequence[VariableTracker]) -> list[TensorVariable]:
    return plain_tensors(space, [leaf for leaf in leaves if issubclass(leaf.cls.value, torch.Tensor)])


def _replacing_tensors(leaves: Sequence[VariableTracker], tensors: Sequence[Any]) -> list[VariableTracker]:
    new = iter(tensors)
    return [next(new) if isinstance(leaf, TensorVariable) else leaf for leaf in leaves]


def _require_constants(leaves: Sequence[VariableTracker]) -> None:
    """Of the results that are no tensors. Other objects might hold one from inside the transform."""
    if not all(isinstance(leaf, (TensorVariable, ConstantVariable, InputScalar)) for leaf in leaves):
        raise Mismatch


def _example_of(meta: TensorMeta, dim: int) -> TensorMeta:
    shape, stride = (sizes[:dim] + sizes[dim + 1 :] for sizes in (meta.shape, meta.stride))
    return meta._replace(shape=shape, stride=stride, requires_grad=False, is_leaf=True)


@models(vmaps._flat_vmap)
def _vmap(
    space: Space,
    function: VariableTracker,
    batch_size: VariableTracker,
    in_dims: Looked,
    flat_args: Looked,
    structure: VariableTracker,
    out_dims: VariableTracker,
    randomness: str,
    **kwargs: VariableTracker,
) -> VariableTracker:
    with _transforming(space, "vmap") as refusal:
        args, dims = all_items(space, flat_args), [constant_of(space, dim) for dim in all_items(space, in_dims)]
        batches = plain_tensors(space, [arg for arg, dim in zip(args, dims, strict=True) if dim is not None])
        body = Body(space, [function, flat_args, *kwargs.values()], refusal)
        examples = [
            arg if dim is None else body.parameter(_example_of(space.look(arg).meta, dim))  # type: ignore[attr-defined]
            for arg, dim in zip(args, dims, strict=True)
        ]
        result = space.call(function, *all_items(space, unflatten(space, examples, structure)), **kwargs)
        leaves, result_structure = flatten(space, result)
        _require_constants(leaves)
        body.end(_tensors_among(space, leaves))
        (subgraph,), captured = close(space, [body])
        stacked_at = _out_dims(space, out_dims, leaves, result_structure)
        node = Vmap(subgraph, [dim for dim in dims if dim is not None], stacked_at, randomness)
        stacked = record_higher_order(space, "vmap", node, batches, captured)
        return unflatten(space, _replacing_tensors(leaves, stacked), result_structure)


def _out_dims(space: Space, given: VariableTracker, leaves: list[Any], structure: VariableTracker) -> list[Any]:
    """One for each result that is a tensor."""
    dims = flatten(space, given)[0]
    if len(leaves) != 1 or len(dims) != 1:
        spread = space.apply(pytree._broadcast_to_and_flatten, given, structure)
        dims = [] if spread is NONE else all_items(space, spread)
    if len(dims) != len(leaves):
        raise Mismatch
    pairs = [
        (isinstance(leaf, TensorVariable), constant_of(space, dim)) for leaf, dim in zip(leaves, dims, strict=True)
    ]
    if any(dim is not None and not is_tensor for is_tensor, dim in pairs):
        raise Mismatch
    return [dim for is_tensor, dim in pairs if is_tensor]


class _Differentiated:
    """A function, traced on stand-ins for the tensors among its arguments."""

    def __init__(self, space: Space, refusal: Refusal, needs_grad: bool) -> None:
        self._space, self._refusal, self._needs_grad = space, refusal, needs_grad

    def trace(self, function: Any, args: Any, kwargs: Any, argnums: VariableTracker, has_aux: VariableTracker) -> None:
        space = self._space
        self.primals, self.primal_structure = flatten(space, _chosen(space, args, argnums))
        self.primals = plain_tensors(space, self.primals)
        with switched(space, {GRAD: True} if self._needs_grad else {}):
            self.body = Body(space, [function, args, kwargs], self._refusal)
            positional, named = self._stand_ins(args, kwargs, argnums)
            result = space.look(space.call(function, *positional, **named))
            self.has_aux = is_true(space, has_aux)
            if self.has_aux and not (isinstance(result, TupleVariable) and len(all_items(space, result)) == 2):
                raise Mismatch
            result, auxiliary = all_items(space, result) if self.has_aux else (result, TupleVariable())
            results, self.result_structure = flatten(space, result)
            extras, self.aux_structure = flatten(space, auxiliary)
            self.count, self.draws = len(results), self.body.draws
            self.body.end(plain_tensors(space, [*results, *extras]))
        (self.subgraph,), self.captured = close(space, [self.body])

    def _stand_ins(self, args: Any, kwargs: Any, argnums: VariableTracker) -> tuple[list[Any], dict[str, Any]]:
        space, positional = self._space, all_items(self._space, args)
        chosen = range(len(positional)) if argnums is NONE else constant_of(space, argnums)
        chosen = [index % len(positional) for index in ([chosen] if type(chosen) is int else chosen)]
        trees = dict(enumerate([*positional, kwargs]))
        self.others: list[TensorVariable] = []
        for index in (*chosen, *(index for index in trees if index not in chosen)):
            leaves, structure = flatten(space, trees[index])
            tensors = _tensors_among(space, leaves)
            self.others += [] if index in chosen else tensors
            needs_grad = self._needs_grad and index in chosen
            metas = [tensor.meta._replace(requires_grad=needs_grad, is_leaf=True) for tensor in tensors]
            trees[index] = unflatten(space, _replacing_tensors(leaves, [*map(self.body.parameter, metas)]), structure)
        *positional, named = trees.values()
        return positional, dict(keywords_of(space, space.look(named)))  # type: ignore[arg-type]

    @property
    def operands(self) -> tuple[Any, ...]:
        return self.primals, self.others, self.captured

    def auxiliary(self, tensors: list[Any]) -> list[VariableTracker]:
        return [unflatten(self._space, tensors, self.aux_structure)] if self.has_aux else []


def _chosen(space: Space, args: VariableTracker, argnums: VariableTracker) -> VariableTracker:
    return args if argnums is NONE else space.apply(eager_transforms._slice_argnums, args, argnums, as_tuple=FALSE)


@models(inspect.unwrap(eager_transforms.grad_and_value_impl))
def _grad_and_value(
    space: Space, function: VariableTracker, argnums: Looked, has_aux: Looked, args: Looked, kwargs: Looked
) -> VariableTracker:
    with _transforming(space, "grad") as refusal:
        traced = _Differentiated(space, refusal, needs_grad=True)
        traced.trace(function, args, kwargs, argnums, has_aux)
        if traced.count != 1:
            raise Mismatch
        gradients, values, extras = record_higher_order(space, "grad", Grad(traced.subgraph, 1), *traced.operands)
        if unflatten(space, values, traced.result_structure) is not values[0]:
            raise Mismatch
        value = TupleVariable([*values, *traced.auxiliary(extras)]) if traced.has_aux else values[0]
        return TupleVariable([unflatten(space, gradients, traced.primal_structure), value])


@models(eager_transforms._jvp_with_argnums)
def _jvp(
    space: Space,
    /,
    func: VariableTracker,
    primals: TupleVariable,
    tangents: VariableTracker,
    argnums: Looked,
    *,
    has_aux: VariableTracker,
    strict: bool = False,
) -> VariableTracker:
    with _transforming(space, "jvp") as refusal:
        if argnums is not NONE and type(constant_of(space, argnums)) is int:
            argnums = TupleVariable([argnums])
        traced = _Differentiated(space, refusal, needs_grad=False)
        traced.trace(func, primals, DictVariable(), argnums, has_aux)
        directions, structure = flatten(space, tangents)
        if strict or not is_true(space, space.apply(operator.eq, structure, traced.primal_structure)):
            raise Mismatch
        node, operands = Jvp(traced.subgraph, traced.count), (*traced.operands, plain_tensors(space, directions))
        *results, extras = record_higher_order(space, "jvp", node, *operands)
        trees = [unflatten(space, each, traced.result_structure) for each in results]
        return TupleVariable([*trees, *traced.auxiliary(extras)])


@models(inspect.unwrap(eager_transforms._vjp_with_argnums))
def _vjp(
    space: Space, function: VariableTracker, *primals: VariableTracker, argnums: Looked = NONE, has_aux: Looked = FALSE
) -> VariableTracker:
    with _transforming(space, "vjp") as refusal:
        traced = _Differentiated(space, refusal, needs_grad=True)
        traced.trace(function, TupleVariable(primals), DictVariable(), argnums, has_aux)
        if traced.draws or any(map(traced.body.has_older_memory, traced.body.written)):
            raise refusal("draws random numbers, or changes a tensor in place that it didn't make")
        node = Vjp(traced.subgraph, traced.count)
        # The products must not see later changes to these.
        operands = [[_copy(space, each) for each in group] for group in traced.operands]
        results, extras = record_higher_order(space, "vjp", node, *traced.operands)
        lists = TupleVariable(map(ListVariable, operands))
        structures = traced.result_structure, traced.primal_structure
        pull_back = space.apply(_make_pull_back, ConstantVariable(node), lists, *structures)
        return TupleVariable([unflatten(space, results, traced.result_structure), pull_back, *traced.auxiliary(extras)])


def _copy(space: Space, operand: VariableTracker) -> VariableTracker:
    return record(space, _CLONE, [operand]) if isinstance(operand, TensorVariable) else operand


def _make_pull_back(node: Vjp, operands: Any, result_structure: Any, primal_structure: Any) -> Any:
    def pull_back(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        leaves, structure = pytree.tree_flatten(cotangents)
        if structure != result_structure:
            raise RuntimeError(
                "Expected pytree structure of cotangents to be the same as pytree structure of outputs to the "
                f"function. cotangents: {pytree.treespec_pprint(structure)}, "
                f"primal output: {pytree.treespec_pprint(result_structure)}"
            )
        with torch.set_grad_enabled(torch.is_grad_enabled() if create_graph is None else create_graph):
            return pytree.tree_unflatten(_multiply(node, *operands, leaves), primal_structure)

    return pull_back


def _multiply(node: Vjp, *operands: Any) -> Any:
    return node(*operands)


@models(_multiply)
def _record_product(space: Space, node: ConstantVariable, *operands: VariableTracker) -> VariableTracker:
    return TupleVariable(record_higher_order(space, "vjp", node.value, *operands))
