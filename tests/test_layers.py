"""What the layer contract in pyproject.toml can't say."""

import ast
import graphlib
from pathlib import Path

ROOT = Path(__file__).parent.parent
DYNAMO = ("torch._dynamo", "torch._C._dynamo")


def modules():
    paths = {path.resolve() for directory in ("tracer", "variables") for path in (ROOT / directory).rglob("*.py")}
    for path in sorted(paths):
        parts = path.relative_to(ROOT.resolve()).with_suffix("").parts
        name = ".".join(parts if parts[0] == "tracer" else ("tracer", *parts)).removesuffix(".__init__")
        yield name, ast.parse(path.read_text(encoding="utf-8"))


def imported(node):
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        assert node.level == 0, f"a relative import on line {node.lineno}"
        return [f"{node.module}.{alias.name}" for alias in node.names]
    if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
        return [arg.value for arg in node.args[:1] if isinstance(arg, ast.Constant)]
    return []


def run_on_import(node):
    """All nodes but those in a function or under `if TYPE_CHECKING`."""
    yield node
    if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
        children = node.orelse
    else:
        children = [] if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) else ast.iter_child_nodes(node)
    for child in children:
        yield from run_on_import(child)


def test_nothing_imports_dynamo():
    """`torch._dynamo` as an attribute counts too: torch imports it on first use."""
    found = [
        (name, node.lineno)
        for name, tree in modules()
        for node in ast.walk(tree)
        if any(target.startswith(DYNAMO) for target in imported(node))
        or (isinstance(node, ast.Attribute) and node.attr == "_dynamo")
    ]
    assert not found


def test_no_import_cycle():
    trees = dict(modules())
    assert {"tracer.variables", "tracer.support.checker"} <= trees.keys()
    graph = {
        name: {
            target if target in trees or target == "tracer._native" else target.rpartition(".")[0]
            for node in run_on_import(tree)
            for target in imported(node)
        }
        for name, tree in trees.items()
    }
    assert "tracer.ir.guards.sources" in graph["tracer.ir.guards.predicates"]
    graphlib.TopologicalSorter(graph).prepare()
