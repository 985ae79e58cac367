"""`background=True`: calls don't wait for the backend, switch when it is done, and leave no process behind."""

import os
import select
import signal
import subprocess
import sys
import time

import pytest
import torch

import tracer
from tracer import events
from tracer.backends import choice
from tracer.compilation.background import process

pytestmark = [
    pytest.mark.filterwarnings("error::tracer.TracerWarning"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]


@pytest.fixture
def seen():
    found = []
    with events.listening(
        lambda event: isinstance(event, (events.Compiled, events.Recompiled)) and found.append(event)
    ):
        yield found
    process.end_workers()


def checks(seen):
    return [event.segment.check for event in seen]


def step(x, weight, scale):
    return ((x @ weight).sin() * scale).softmax(-1)[:, 0].sum()


def test_calls_run_on_eagers_kernels_and_then_switch(seen, monkeypatch):
    monkeypatch.setenv("TRACER_CACHE_DIR", "off")
    monkeypatch.setattr(choice, "_backend_module", None)  # This process compiles nothing.
    traced = tracer.trace(step, background=True, dynamic=True, fullgraph=True)
    weight = torch.randn(4, 3, requires_grad=True)

    def compare(rows, **tolerances):
        x = torch.randn(rows, 4)
        results = [run(x, weight, 0.5) for run in (traced, step)]
        torch.testing.assert_close(*((each, torch.autograd.grad(each, weight)) for each in results), **tolerances)

    compare(5, rtol=0, atol=0)
    (worker,) = process._workers
    deadline = time.monotonic() + 600
    while len(seen) == 1 and time.monotonic() < deadline:
        time.sleep(0.2)
        compare(5)
    compare(9)
    assert checks(seen) == ["", "passed"]
    assert worker.process.returncode is not None and not process._workers


def test_if_the_worker_dies_the_next_call_compiles(seen):
    traced, x = tracer.trace(lambda x: x.flip(0), background=True), torch.arange(3)
    assert torch.equal(traced(x), x.flip(0))
    (worker,) = process._workers
    if (child := os.fork()) == 0:
        os._exit(len(process._workers) or worker.is_busy_with(1))
    assert os.waitpid(child, 0)[1] == 0 and worker.is_busy_with(1)
    worker.process.kill()
    worker.process.wait()
    assert torch.equal(traced(x), x.flip(0))
    assert checks(seen) == ["", "passed"]


ORPHANING = """
import signal, sys
from tracer.compilation.background.process import Worker
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
print(Worker().process.pid, flush=True)
sys.stdin.read()
"""


@pytest.mark.skipif(not hasattr(os, "pidfd_open"), reason="it watches a process that isn't its child")
@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGKILL])
def test_the_worker_ends_with_the_program(ending):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", ORPHANING], **pipes) as program:
        worker = os.pidfd_open(int(program.stdout.readline()))
        if ending:
            program.send_signal(ending)
    has_ended = select.select([worker], [], [], 120)[0]
    os.close(worker)
    assert has_ended
