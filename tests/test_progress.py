import fcntl
import os
import pty
import select
import signal
import sys
import termios
import threading
import time
from types import SimpleNamespace

import pytest
import torch

import tracer
from tracer import progress
from tracer.report import log

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0.0)
    monkeypatch.setattr(progress, "_SECONDS_PER_FRAME", 0.01)
    monkeypatch.setattr(progress, "_tasks", [])
    monkeypatch.setenv("TERM", "xterm")


def compile_with(wait):
    def slow(module, inputs):
        wait()
        return module

    def work(x):
        return x.sin().cos()

    work.__qualname__ = "work\x1b[31m"
    tracer.trace(work, backend=slow)(torch.ones(2))


def test_a_terminal_shows_the_stage_and_is_wiped():
    screen, terminal = pty.openpty()
    seen, told = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.setsid()
            fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
            sys.stderr = open(terminal, "w")
            compile_with(lambda: os.read(seen, 1))
            os.write(terminal, b"end")
            os.read(seen, 1)
        finally:
            os._exit(0)

    def read_until(text):
        shown = b""
        while text not in shown and select.select([screen], [], [], 120)[0]:
            shown += os.read(screen, 4096)
        os.write(told, b".")
        return shown

    during, after = read_until(b"with slow"), read_until(b"end")
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    for descriptor in (screen, terminal, seen, told):
        os.close(descriptor)
    assert rb"work\x1b[31m: compiling 2 operators with slow" in during
    assert after.endswith(b"\r\x1b[Kend") and b"\n" not in during + after


def test_nothing_is_shown_elsewhere(capfd):
    compile_with(lambda: time.sleep(0.05))
    assert capfd.readouterr() == ("", "")


def test_a_notebook_gets_one_output_that_is_emptied(monkeypatch):
    shown, seen = [], threading.Event()

    class Handle:
        def display(self, data, raw):
            shown.append(("display", data["text/plain"]))

        def update(self, data, raw):
            shown.append(("update", data["text/plain"]))
            if "with slow" in data["text/plain"]:
                seen.set()

    shell = SimpleNamespace(kernel=object())
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(DisplayHandle=Handle))
    compile_with(lambda: seen.wait(120))
    assert seen.is_set() and shown[-1] == ("update", "")
    assert [kind for kind, _ in shown].count("display") == 1


def test_the_stages_can_be_logged(monkeypatch, caplog):
    monkeypatch.setattr(progress, "listeners", [])
    monkeypatch.setenv("TRACER_LOG", "progress")
    log.enable_from_environment()
    compile_with(lambda: None)
    stages = [each.getMessage().partition(": ")[2] for each in caplog.records if each.name == "tracer.progress"]
    assert stages == ["loading from the disk cache", "tracing", "compiling 2 operators with slow", "storing"]
