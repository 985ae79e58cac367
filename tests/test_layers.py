"""What the layer contract in pyproject.toml can't say."""

import ast
import graphlib
import sys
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


def modules_where(is_found):
    return {name for name, tree in modules() if any(map(is_found, ast.walk(tree)))}


def test_only_torch_compat_asks_for_torchs_version():
    """Reports and `tracer doctor` show it, by way of `sys.modules`, and decide nothing by it."""
    askers = modules_where(lambda node: isinstance(node, ast.Attribute) and ast.unparse(node) == "torch.__version__")
    assert askers and all(name.startswith("tracer.torch_compat.") for name in askers)


def test_only_cpython_asks_for_pythons_version():
    askers = modules_where(lambda node: isinstance(node, ast.Attribute) and node.attr == "version_info")
    assert askers - {"tracer.commands.doctor"} == {"tracer.cpython.versions"}


def test_no_third_party_library_is_named():
    """The exceptions are what the package depends on, NumPy, which it models, and IPython, to show progress in."""
    names = {target for _, tree in modules() for node in ast.walk(tree) for target in imported(node)}
    packages = {name.partition(".")[0] for name in names} - sys.stdlib_module_names
    assert packages <= {"tracer", "torch", "sympy", "triton", "bytecode", "rich", "numpy", "IPython"}


def test_aliasing_has_one_owner():
    state = {"storage", "base", "views", "is_hidden_view", "may_overlap"}

    def assigns_it(node):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("undo.assign"):
            return getattr(node.args[1], "value", None) in state
        is_store = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        return is_store and node.attr in state and ast.unparse(node.value) != "self"

    assert modules_where(assigns_it) == {"tracer.recording.aliasing"}


def test_each_folder_says_what_it_is_for():
    folders = {path.parent for path in (ROOT / "tracer").rglob("*.py")} | {ROOT / "variables"}
    texts = {folder: (folder / "__init__.py").read_text(encoding="utf-8") for folder in folders}
    assert [folder for folder, text in texts.items() if not ast.get_docstring(ast.parse(text))] == []
