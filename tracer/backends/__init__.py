"""Compiles a traced graph into a callable, with Inductor, AOTAutograd or a backend of the user's.

Importing this package is cheap: a compiler is imported when it is first asked to compile.
"""

from tracer.backends.choice import backend_name, check_settings, compile_graph, resolve_backend
from tracer.backends.environment import environment_key
from tracer.backends.job import CompiledGraph, GraphCache, Job, TrialRunFailed, no_cache
from tracer.backends.script import export_script, save_script

__all__ = [
    "CompiledGraph",
    "GraphCache",
    "Job",
    "TrialRunFailed",
    "backend_name",
    "check_settings",
    "compile_graph",
    "environment_key",
    "export_script",
    "no_cache",
    "resolve_backend",
    "save_script",
]
