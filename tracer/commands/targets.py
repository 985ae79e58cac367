"""Traces what the script doesn't decorate: the names given to `--target`, and the subjects of `torch.compile`."""

from __future__ import annotations

import ast
import difflib
import functools
import importlib.util
import inspect
import sys
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

import tracer
from tracer.commands.imports import after_import
from tracer.commands.status import UsageError

_Definition = ast.FunctionDef | ast.ClassDef


class Target:
    """One `--target MODULE:NAME`: finds that function or module class, and wraps it in `trace`."""

    def __init__(self, text: str) -> None:
        self._text = text
        module, _, self.name = text.rpartition(":")
        self.module = module.removesuffix(".py").replace("\\", "/").removeprefix("./").replace("/", ".")
        self.applied = False
        if not self.module or not all(part.isidentifier() for part in self.name.split(".")):
            raise self.error("write it as MODULE:NAME, such as model:Net or train:step")

    def error(self, problem: str) -> UsageError:
        return UsageError(f"bad --target {self._text}: {problem}")

    def apply_on_import(self) -> None:
        package = self.module.partition(".")[0]
        if not package or (package not in sys.modules and importlib.util.find_spec(package) is None):
            raise self.error(f"there is no module {package or self.module} beside the script or on Python's path")
        watch = functools.partial(after_import, self.module, self._replace)
        if package == "torch":
            after_import("torch", lambda torch: watch())  # Nothing can be traced until all of torch is there.
        else:
            watch()

    def apply_to_script(self, tree: ast.Module, namespace: dict[str, Any]) -> None:
        """Adds a decorator to a definition in the script itself, which calls it before any import could end."""
        definitions = list(_definitions(tree, ""))
        matches = [node for name, node in definitions if name == self.name]
        if not matches:
            names = [name for name, _ in definitions]
            raise self.error(f"the script defines no function or class {self.name}{_suggest(self.name, names)}")
        decorator = f"__tracer_target_{len(namespace)}__"
        namespace[decorator] = self._traced
        for node in matches:
            first = node.decorator_list[0] if node.decorator_list else node
            node.decorator_list.insert(0, ast.copy_location(ast.Name(decorator, ast.Load()), first))

    def _replace(self, module: ModuleType) -> None:
        owner: Any = None
        found: Any = module
        for name in self.name.split("."):
            if not hasattr(found, name):
                raise self.error(f"{self.module} has no {self.name}{_suggest(name, dir(found))}")
            owner, found = found, getattr(found, name)
        setattr(owner, name, self._traced(inspect.getattr_static(owner, name) if isinstance(owner, type) else found))

    def _traced(self, found: Any) -> Any:
        self.applied = True
        if isinstance(found, staticmethod | classmethod):
            return type(found)(tracer.trace(found.__func__))
        if not callable(found):
            raise self.error(f"it is of type {type(found).__name__}, not a function or a module class")
        if not isinstance(found, type):
            return tracer.trace(found)
        if not inspect.isfunction(forward := getattr(found, "forward", None)):
            raise self.error(f"the class has no forward; name one of its methods, as in {self.name}.METHOD")
        found.forward = tracer.trace(forward)  # type: ignore[attr-defined]
        return found


def _definitions(parent: ast.AST, prefix: str) -> Iterator[tuple[str, _Definition]]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, _Definition):
            yield prefix + node.name, node
            yield from _definitions(node, f"{prefix}{node.name}.")
        elif not isinstance(node, ast.expr):
            yield from _definitions(node, prefix)


def _suggest(name: str, known: Iterable[str]) -> str:
    known = list(known)
    close = [other for other in known if other.endswith(f".{name}")] or difflib.get_close_matches(name, known, n=1)
    return f"; did you mean {close[0]}?" if close else ""


def route_torch_compile() -> None:
    """Has the script's calls of `torch.compile` go to the tracer, once it has imported torch."""
    after_import("torch", lambda torch: importlib.import_module("tracer.routing").install())


def torch_compile_was_routed() -> bool:
    return "tracer.routing" in sys.modules and sys.modules["tracer.routing"].has_routed()
