"""What a program asks or tells a GPU."""

import pytest
import torch

from differential import case, compare_scenario, probe

on_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a CUDA device")


def test_whether_there_is_a_gpu_is_guarded(monkeypatch):
    def scenario(jit):
        f = jit(lambda x: x + 1 if torch.cuda.is_available() else x - 1)
        results = []
        for answer in (False, True):
            monkeypatch.setattr(torch.cuda, "is_available", lambda answer=answer: answer)
            results.append(f(torch.ones(1)))
        monkeypatch.undo()
        return results, f(torch.ones(1))

    assert compare_scenario(scenario).is_whole


@case(whole=True)
def test_a_device_scope_that_changes_nothing(jit):
    @jit
    def f(x):
        with torch.cuda.device_of(x), torch.cuda.device(-1), torch.cuda.stream(None):
            return probe(x)

    return f(torch.ones(1))


@pytest.mark.cuda
@on_a_gpu
@case(whole=True)
def test_questions_about_the_gpu(jit):
    @jit
    def f(x):
        with torch.cuda.device(x.device), torch.autocast("cuda", torch.float16):
            y = x @ torch.ones(2, 2, device="cuda")
        cuda = torch.cuda
        return y, cuda.device_count(), cuda.current_device(), cuda.get_device_capability(), cuda.is_bf16_supported()

    return f(torch.ones(2, 2, device="cuda"))


@pytest.mark.cuda
@on_a_gpu
@case(compiles=12)
def test_streams_and_events_keep_their_order(jit):
    side = torch.cuda.Stream()

    @jit
    def f(x):
        y = probe(x) * 2
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            z, is_on_side = probe(y) + 1, torch.cuda.current_stream() == side
            done = side.record_event()
        done.wait()
        result = probe(z) * 3
        torch.cuda.synchronize()
        return result, is_on_side, done.query(), torch.cuda.current_stream() == side

    return f(torch.ones(1000, device="cuda")), f(torch.zeros(1000, device="cuda"))
