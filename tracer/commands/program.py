"""Finds a script or a module, and runs it in this process as `python` would."""

from __future__ import annotations

import argparse
import ast
import builtins
import importlib.util
import os
import pkgutil
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader, SourcelessFileLoader
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from tracer.commands.status import INTERRUPTED, UsageError

Rewrite = Callable[[ast.Module, dict[str, Any]], None]
"""Changes the program's syntax tree, and may add to its globals."""


class Outcome(NamedTuple):
    status: int
    failure: str = ""


class _Terminated(BaseException):
    """SIGTERM arrived, as from a job's time limit or from torchrun."""


@dataclass(frozen=True)
class Program:
    """The script or module that a command runs, with its arguments."""

    name: str
    is_module: bool
    arguments: list[str]

    @classmethod
    def named_in(cls, options: argparse.Namespace, command: str) -> Program:
        words = [*(options.module or ()), *options.script]
        if words[:1] == ["--"]:
            del words[0]
        if not words:
            raise UsageError(f"{command} needs a script, or -m and a module (see `tracer {command} --help`)")
        return cls(words[0], options.module is not None, words[1:])

    @property
    def module_names(self) -> set[str]:
        """What the user may call the program in `--target`."""
        path = Path(self.name)
        own = {self.name} if self.is_module else {path.stem, ".".join((*path.parent.parts, path.stem))}
        return {"__main__", *own}

    def prepare(self) -> None:
        """Set `sys.path` and `sys.argv`."""
        if self.is_module:
            folder = os.getcwd()
        elif pkgutil.get_importer(os.path.abspath(self.name)):
            folder = os.path.abspath(self.name)
        else:
            folder = os.path.dirname(os.path.realpath(self.name))
        if not self.is_module and not os.access(self.name, os.R_OK):
            problem = "permission denied" if os.path.exists(self.name) else "there is no such file"
            raise UsageError(f"can't run {self.name}: {problem}")
        if not sys.flags.safe_path:
            sys.path[0] = folder
        sys.argv[:] = ["-m" if self.is_module else self.name, *self.arguments]

    def run(self, rewrite: Rewrite | None) -> Outcome:
        """Run the program until it ends in any way, and wait for its threads. A failure is printed as usual."""
        _raise_on_sigterm()
        outcome = _outcome_of(lambda: self._execute(rewrite))
        if any(not thread.daemon and thread is not threading.current_thread() for thread in threading.enumerate()):
            # Joining would never end for the idle workers of an executor; this is what the interpreter calls.
            waited = _outcome_of(threading._shutdown)  # type: ignore[attr-defined]
            outcome = outcome if outcome.status else waited
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # torchrun stops all ranks as soon as one has exited with 1.
        return outcome

    def run_plainly(self) -> int:
        """Run the program and give its exit status, leaving its signals and threads to Python."""
        return _outcome_of(lambda: self._execute(None)).status

    def _execute(self, rewrite: Rewrite | None) -> None:
        main = ModuleType("__main__")
        spec = self._find()
        loader: Any
        if spec is None:
            file = os.path.abspath(self.name)
            loader = (SourcelessFileLoader if file.endswith(".pyc") else SourceFileLoader)("__main__", file)
        else:
            file, loader = str(spec.origin), spec.loader
            vars(main).update(__spec__=spec, __package__=spec.parent)
        vars(main).update(__file__=file, __loader__=loader, __cached__=spec and spec.cached, __builtins__=builtins)
        if self.is_module:
            sys.argv[0] = file
        if isinstance(loader, SourceFileLoader):
            source: Any = Path(file).read_bytes()
            if rewrite is not None:
                source = compile(source, file, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
                rewrite(source, vars(main))
            code = compile(source, file, "exec", dont_inherit=True)
        elif (code := loader.get_code(spec.name if spec else "__main__")) is None:
            raise UsageError(f"can't run {self.name}: it has no Python code")
        sys.modules["__main__"] = main
        exec(code, vars(main))

    def _find(self) -> ModuleSpec | None:
        """The module to run, or None for a plain file."""
        if not self.is_module:
            importer = pkgutil.get_importer(os.path.abspath(self.name))
            spec = importer and importer.find_spec("__main__", None)
            if importer and not spec:
                raise UsageError(f"can't run {self.name}: it has no __main__.py")
            return spec or None
        spec = _module_spec(self.name)
        return spec if spec.submodule_search_locations is None else _module_spec(f"{self.name}.__main__")


def _module_spec(name: str) -> ModuleSpec:
    spec = None
    try:
        if all(name.split(".")) and name != "__main__":
            spec = importlib.util.find_spec(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The package exists, and an import of its own has failed.
    if spec is None:
        advice = "; leave out -m to run a file" if name.endswith(".py") else ""
        raise UsageError(f"can't run -m {name}: there is no such module{advice}")
    return spec


def _outcome_of(action: Callable[[], None]) -> Outcome:
    try:
        action()
    except UsageError:
        raise
    except SystemExit as stop:
        if not isinstance(stop.code, int | None):
            print(stop.code, file=sys.stderr)
        status = int(stop.code or 0) if isinstance(stop.code, int | None) else 1
        return Outcome(status, f"The script exited with status {status}." if status else "")
    except _Terminated:
        return Outcome(128 + signal.SIGTERM, "The script was stopped by SIGTERM.")
    except BaseException as error:
        traceback = error.__traceback__
        while traceback is not None and traceback.tb_frame.f_globals is globals():
            traceback = traceback.tb_next
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        if isinstance(error, KeyboardInterrupt):
            return Outcome(INTERRUPTED, "The script was interrupted.")
        return Outcome(1, f"The script failed with {type(error).__name__}.")
    return Outcome(0)


def _raise_on_sigterm() -> None:
    def stop(number: int, frame: FrameType | None) -> None:
        raise _Terminated

    def restore_in_child() -> None:
        if signal.getsignal(signal.SIGTERM) is stop:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, stop)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=restore_in_child)
