"""Exports a graph as a repro script, which needs nothing but torch unless the graph has subgraphs."""

from __future__ import annotations

import linecache
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import _get_qualified_name

from tracer.events import innermost_user_span
from tracer.ir.graph import HigherOrder, placeholders, tensors_in, value_of
from tracer.ir.tensor_meta import TensorMeta
from tracer.torch_compat.modes import AUTOCAST_DEVICES, Modes, current_modes

_HEAD = '''\
"""A graph that tracer captured, on made-up inputs of the same kind.

    python SCRIPT            runs it
    python SCRIPT inductor   also compiles it with this backend of torch.compile, and compares
"""

{imports}
'''

_CONSTRUCT = """\
def construct(kind, subgraphs, settings):
    made = kind.__new__(kind)
    vars(made).update(settings, subgraphs=[types.SimpleNamespace(forward=subgraph) for subgraph in subgraphs])
    return made
"""

_TAIL = """\
def tensor(dtype, device, shape, stride, offset=0, requires_grad=False, is_leaf=True):
    length = offset + 1 + sum(max(size - 1, 0) * step for size, step in zip(shape, stride))
    make = torch.rand if dtype.is_floating_point or dtype.is_complex else torch.zeros
    memory = make(length, device=device).to(dtype).requires_grad_(not is_leaf)
    if is_leaf:
        return memory.as_strided(shape, stride, offset).detach().requires_grad_(requires_grad)
    return memory.clone().as_strided(shape, stride, offset)


def run(function):
    torch.manual_seed(0)
    given = inputs()
    with {modes}:
        return function(*given), given


if __name__ == "__main__":
    expected = run(forward)
    print("The graph ran.")
    for backend in sys.argv[1:]:
        torch.testing.assert_close(run(torch.compile(forward, backend=backend)), expected, equal_nan=True)
        print(backend, "gives the same.")
"""


def export_script(module: GraphModule, modes: Modes | None = None, inputs: Sequence[Any] | None = None) -> str:
    """Returns the script's text. It takes its sizes and numbers from `inputs`, if they are given.

    Without `modes`, grad mode is inferred from the graph.
    """
    writer = _Writer()
    writer.function("forward", module)
    made = [
        writer.example_input(node, inputs and inputs[index]) for index, node in enumerate(placeholders(module.graph))
    ]
    maker = "\n".join(["def inputs():", "    return [", *(f"        {text}," for text in made), "    ]\n"])
    imports = "\n".join(f"import {name}" for name in sorted(writer.modules))
    parts = [_HEAD.format(imports=imports), *writer.functions, maker, _TAIL.format(modes=_contexts(module, modes))]
    return "\n\n".join(parts)


def forward_source(module: GraphModule) -> str:
    """Python that defines the graph as a function called `forward`."""
    writer = _Writer()
    writer.function("forward", module)
    return "\n".join([*(f"import {name}" for name in sorted(writer.modules)), *writer.functions])


def save_script(module: GraphModule, inputs: Sequence[Any] | None = None) -> Path:
    """Writes the script, for the modes that are active, to a new temporary file that only this user can read."""
    text = export_script(module, current_modes(), inputs)
    descriptor, path = tempfile.mkstemp(prefix="tracer-graph-", suffix=".py")
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
    return Path(path)


def node_code(node: Node) -> str:
    """The call that `node` stands for, as Python."""
    return _Writer().call(node)


def users_line(node: Node) -> str:
    """The node's origin on one line, as in `train.py:12 in step: loss = model(x)`, or "" if it isn't known."""
    stack = node.meta.get("stack")
    if not stack:
        return ""
    place = innermost_user_span(stack)
    source = linecache.getline(place.file, place.line).strip()
    text = f"{place} in {place.function}" + (f": {source}" if source else "")
    return "".join(character if character.isprintable() else " " for character in text)


class _Writer:
    """Prints graphs as Python functions, and collects the modules that they need to import."""

    def __init__(self) -> None:
        self.modules = {"sys", "torch"}
        self.functions: list[str] = []

    def function(self, name: str, module: GraphModule) -> None:
        parameters = [f"    {self.annotated(node)}," for node in placeholders(module.graph)]
        body = [f"    {line}" for line in self.statements(name, module)]
        self.functions.append("\n".join([f"def {name}(", *parameters, "):", *body, ""]))

    def statements(self, name: str, module: GraphModule) -> Iterator[str]:
        comment = ""
        for node in module.graph.nodes:
            if node.op == "output":
                yield f"return {self.spell(node.args[0])}"
            elif node.op == "get_attr":
                attribute = getattr(module, node.target)
                if isinstance(attribute, GraphModule):
                    self.function(inner := f"{name}_{node.name}", attribute)
                yield f"{_name(node)} = {inner if isinstance(attribute, GraphModule) else self.spell(attribute)}"
            elif node.op != "placeholder":
                if node.op == "call_module":
                    yield f"{node.target} = {self.higher_order(f'{name}_{node.target}', getattr(module, node.target))}"
                if (line := users_line(node)) and line != comment:
                    yield f"# {(comment := line)}"
                used = node.users or value_of(node) is not None
                yield f"{self.annotated(node)} = {self.call(node)}" if used else self.call(node)

    def higher_order(self, name: str, construct: HigherOrder) -> str:
        names = [f"{name}_{index}" for index in range(len(construct.subgraphs))]
        for inner, subgraph in zip(names, construct.subgraphs, strict=True):
            self.function(inner, subgraph)  # type: ignore[arg-type]
        if _CONSTRUCT not in self.functions:
            self.functions.append(_CONSTRUCT)
            self.modules.add("types")
        settings = {key: value for key, value in vars(construct).items() if key not in vars(torch.nn.Module())}
        return f"construct({self.qualified(type(construct))}, [{', '.join(names)}], {self.spell(settings)})"

    def annotated(self, node: Node) -> str:
        value = value_of(node)
        if isinstance(value, TensorMeta):
            return f'{_name(node)}: "{value}"'
        for symbolic, kind in ((torch.SymInt, "int"), (torch.SymFloat, "float"), (torch.SymBool, "bool")):
            if isinstance(value, symbolic):
                return f'{_name(node)}: "{kind}({value})"'
        return _name(node)

    def call(self, node: Node) -> str:
        arguments = [*map(self.spell, node.args), *(f"{key}={self.spell(item)}" for key, item in node.kwargs.items())]
        if node.op == "call_method":
            return f"{arguments[0]}.{node.target}({', '.join(arguments[1:])})"
        function = node.target if node.op == "call_module" else self.spell(node.target)
        return f"{function}({', '.join(arguments)})"

    def spell(self, value: Any) -> str:
        match value:
            case Node():
                return _name(value)
            case list():
                return f"[{', '.join(map(self.spell, value))}]"
            case tuple() if hasattr(value, "_fields"):
                return f"{self.qualified(type(value))}{self.spell(tuple(value))}"
            case tuple():
                return f"({', '.join(map(self.spell, value))}{',' * (len(value) == 1)})"
            case dict():
                return f"{{{', '.join(f'{self.spell(key)}: {self.spell(item)}' for key, item in value.items())}}}"
            case slice():
                return f"slice{self.spell((value.start, value.stop, value.step))}"
            case float() if value - value != 0:
                return f'float("{value}")'
            case complex():
                return f"complex{self.spell((value.real, value.imag))}"
            case torch.device():
                return f'torch.device("{value}")'
            case torch.Tensor():
                return f'torch.tensor({self.spell(value.tolist())}, dtype={value.dtype}, device="{value.device}")'
            case _ if callable(value):
                return self.qualified(value)
        return repr(value)

    def qualified(self, function: Any) -> str:
        name = _get_qualified_name(function)
        if name.startswith("_operator."):
            name = name[1:]
        if "." in name and not name.startswith("torch."):
            self.modules.add(name.rpartition(".")[0])
        return name

    def example_input(self, node: Node, given: Any) -> str:
        value = value_of(node)
        if not isinstance(value, TensorMeta):
            return self.spell(given if isinstance(given, (int, float)) else _hint(value))
        if isinstance(given, torch.Tensor):
            shape, stride, offset = list(given.shape), list(given.stride()), given.storage_offset()
        else:
            hints = {
                size.node._expr: size.node.hint
                for size in map(value_of, placeholders(node.graph))
                if isinstance(size, torch.SymInt)
            }
            shape, stride, (offset,) = (
                [size if isinstance(size, int) else int(size.subs(hints)) for size in sizes]
                for sizes in (value.shape, value.stride, [value.offset])
            )
        extras = f", offset={offset}" * bool(offset) + ", requires_grad=True" * value.requires_grad
        extras += ", is_leaf=False" * (not value.is_leaf)
        text = f'tensor({value.dtype}, "{value.device}", {shape}, {stride}{extras})'
        return f"{text}.conj()" if value.is_conj else text


def _name(node: Node) -> str:
    """The node's name in the script, with a `_` added if it would shadow a module."""
    return f"{node.name}_" if node.name in ("torch", "operator", "math") else node.name


def _hint(number: Any) -> Any:
    if isinstance(number, torch.SymInt):
        return number.node.hint
    return 0.5 if isinstance(number, torch.SymFloat) else number


def _contexts(module: GraphModule, modes: Modes | None) -> str:
    if modes is None:
        return f"torch.set_grad_enabled({_starts_with_grad(module)})"
    contexts = ["torch.inference_mode()" if modes.inference else f"torch.set_grad_enabled({modes.grad})"]
    for device, dtype in zip(AUTOCAST_DEVICES, modes.autocast, strict=True):
        if dtype is not None:
            contexts.append(f'torch.autocast("{device}", {dtype})')
    return ", ".join(contexts)


def _starts_with_grad(module: GraphModule) -> bool:
    """Whether grad mode is on at the start. A graph's last switch restores it; failing that, the results show it."""
    switches = [node for node in module.graph.nodes if node.target is torch._C._set_grad_enabled]
    if switches:
        return bool(switches[-1].args[0])
    results = (value_of(node) for node in module.graph.nodes if node.op != "placeholder")
    return any(not meta.is_leaf for result in results for meta in tensors_in(result))
