"""Pins what users may rely on. A change here is a change of the public interface."""

import inspect
import re
from pathlib import Path

import pytest

import tracer

SIGNATURES = {
    "trace": "(target=Ellipsis, /, *, backend='inductor', fullgraph=False, dynamic=None, mode=None, options=None, "
    "verify=False, background=False, disable=False, name=None, recompile_limit=None)",
    "install": "()",
    "uninstall": "()",
    "is_traced": "(target)",
    "original": "(target)",
    "explain": "(target, /, *args, **kwargs)",
    "record": "(*, measure_gain=False)",
    "reset": "()",
    "disable": "(function)",
    "graph_break": "()",
    "mark_dynamic": "(tensor, dimension)",
    "mark_static": "(tensor, dimension=None)",
}
CLASSES = {
    "TracerError": Exception,
    "GraphBreakError": tracer.TracerError,
    "BackendError": tracer.TracerError,
    "VerificationError": tracer.TracerError,
    "RecompileError": tracer.TracerError,
    "TracerWarning": UserWarning,
    "Report": object,
}
VARIABLES = {
    *("TRACER_CACHE_DIR", "TRACER_CACHE_MB", "TRACER_DISABLE", "TRACER_LOG"),
    *("TRACER_MAX_DEPTH", "TRACER_MAX_INSTRUCTIONS", "TRACER_MAX_OPERATORS", "TRACER_MAX_RECOMPILES"),
}


def test_names():
    assert sorted(tracer.__all__) == sorted([*SIGNATURES, *CLASSES])
    assert set(tracer.__all__) <= set(dir(tracer))
    with pytest.raises(AttributeError, match="has no attribute 'compile'"):
        tracer.compile


@pytest.mark.parametrize("name", SIGNATURES)
def test_signature(name):
    function = getattr(tracer, name)
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    assert str(inspect.Signature(parameters)) == SIGNATURES[name]
    assert function.__doc__


@pytest.mark.parametrize("name", CLASSES)
def test_class(name):
    assert issubclass(getattr(tracer, name), CLASSES[name])


def test_environment_variables():
    sources = "".join(path.read_text(encoding="utf-8") for path in Path(tracer.__file__).parent.rglob("*.py"))
    assert set(re.findall(r'"(TRACER_[A-Z_]+)"', sources)) == VARIABLES
