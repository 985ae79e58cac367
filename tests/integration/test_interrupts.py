"""Ctrl-C at any moment leaves modes and caches sound, and the program's own blocks end as they should."""

import gc
import itertools
import signal
import sys
import time

import pytest
import torch
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

import tracer
from differential import Capture, assert_same


def modes():
    return (
        torch.is_grad_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch._C._is_torch_function_enabled(),
        torch._C._len_torch_function_stack(),
        torch._C._len_torch_dispatch_stack(),
        is_in_torch_dispatch_mode(),
        str(torch._C._dispatch_tls_local_include_set()),
        str(torch._C._dispatch_tls_local_exclude_set()),
        type(torch.ones(1) + 1),
    )


def interrupt_at(moment, function, *args):
    """Raises as that frame is entered or that builtin returns, where Python looks for signals. Counts those moments."""
    moments = itertools.count()

    def profile(frame, event, argument):
        if event in ("call", "c_return") and next(moments) == moment:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        function(*args)
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return next(moments)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_interrupts_all_through_a_compilation():
    def program(x):
        with torch.no_grad():
            return x.sin() @ x

    def fresh():
        tracer.reset()
        return tracer.trace(program, backend=capture)

    capture, x, before = Capture(), torch.ones(2, 2, requires_grad=True), modes()
    fresh()(x)
    total = interrupt_at(-1, fresh(), x)
    for moment in range(0, total, total // 60):
        interrupt_at(moment, traced := fresh(), x)
        gc.collect(0)
        assert modes() == before, moment
        runs = capture.runs
        assert_same(traced(x), program(x))
        assert capture.runs == runs + 1


@pytest.mark.parametrize(
    ("place", "kind"), [("backend", KeyboardInterrupt), ("graph", KeyboardInterrupt), ("graph", torch.OutOfMemoryError)]
)
def test_an_interrupt_after_a_break_ends_the_programs_blocks(place, kind):
    def program(x, log):
        try:
            with torch.no_grad():
                tracer.graph_break()
                return x.add_(1)
        finally:
            log.append(sys.exception())

    def trip(here):
        if here in armed:
            armed.clear()
            raise kind

    def backend(module, inputs):
        trip("backend")
        return lambda *args: trip("graph") or module(*args)

    traced, armed, log = tracer.trace(program, backend=backend), [place], []
    with pytest.raises(kind) as caught:
        traced(torch.ones(2), log)
    assert log == [caught.value] and torch.is_grad_enabled()
    assert_same(traced(torch.ones(2), log), torch.full((2,), 2.0))


def test_ctrl_c_waits_for_the_end_of_an_import(monkeypatch, tmp_path):
    (tmp_path / "interrupted_module.py").write_text("import signal\nsignal.raise_signal(signal.SIGINT)\nwhole = True\n")
    monkeypatch.syspath_prepend(tmp_path)

    def backend(module, inputs):
        import interrupted_module  # noqa: F401

        for _ in range(6000):
            time.sleep(0.01)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            tracer.trace(lambda x: x + 1, backend=backend)(torch.ones(2))
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert sys.modules.pop("interrupted_module").whole
