"""What is stored, what is loaded, and what happens when the folder lets us down. `reset` stands for a new process."""

import os
import warnings

import pytest
import quick_inductor
import torch
from quick_inductor import outcomes

import tracer
from differential import Capture, assert_same, probe
from tracer.disk_cache import cache, storage

X = torch.arange(4.0)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    quick_inductor.install(monkeypatch.setattr)


def afresh(function, *args, **settings):
    """Checks the result, and says what the cache did."""
    tracer.reset()
    result, found = outcomes(tracer.trace(function, **settings), *args)
    assert_same(result, function(*args))
    return found


def simple(x):
    return x.sin() + 1


def branching(x):
    for step in range(3):
        x = x + 1 if x.sum() > 0 else x - step
    return x


def entries():
    return list(storage.folder().rglob("*.segment"))


def test_loaded_and_new_segments_lead_into_one_another():
    stored = afresh(branching, X)
    assert set(stored) == {"stored"} and afresh(branching, X) == ["loaded"] * len(stored)
    assert set(afresh(branching, -X)) == {"loaded", "stored"}
    assert set(afresh(branching, -X)) == {"loaded"}


def test_a_warm_process_takes_the_same_road_to_symbolic_sizes():
    afresh(simple, torch.ones(2))
    for second in ("stored", "loaded"):
        tracer.reset()
        traced = tracer.trace(simple)
        assert [outcomes(traced, torch.ones(size))[1] for size in (2, 3, 4)] == [["loaded"], [second], []]


def test_a_loaded_segment_reports_and_explains_as_a_new_one_does():
    def report():
        tracer.reset()
        with tracer.record() as found:
            tracer.trace(simple)(X)
            tracer.trace(simple)(X.double())
        return [each.listing() for each in found.graphs], [(each.line, each.cause) for each in found.recompiles]

    cold, warm = report(), report()
    assert cold == warm and len(warm[1]) == 1


def test_a_loaded_graph_that_fails_is_run_again_as_plain_python():
    def program(x, log, index):
        log.append(x.add_(1).shape)
        return x[index]

    for expected in (["stored"], ["loaded"]):
        tracer.reset()
        traced, x, log = tracer.trace(program), torch.zeros(2), []
        assert outcomes(traced, x, log, torch.tensor([0]))[1] == expected
        with pytest.raises(IndexError):
            traced(x, log, torch.tensor([5]))
        assert x.tolist() == [2, 2] and len(log) == 2


def test_a_long_prologue():
    def program(x, rate):
        for _ in range(1500):
            rate = rate * 0.999 + 0.001
        return x * rate

    assert afresh(program, X, 0.5, dynamic=True) == ["stored"]
    assert afresh(program, X, 0.25, dynamic=True) == ["loaded"]


@pytest.mark.parametrize(
    "settings", [{"dynamic": True}, {"fullgraph": True}, {"mode": "max-autotune"}, {"options": {"size_asserts": False}}]
)
def test_the_key_covers_the_settings(settings):
    assert afresh(simple, X) == afresh(simple, X, **settings) == ["stored"]
    assert afresh(simple, X) == afresh(simple, X, **settings) == ["loaded"]


def test_torchs_own_switches_for_caches_reach_ours():
    afresh(simple, X)
    with torch.compiler.config.patch(cache_key_tag="another run"):
        assert afresh(simple, X) == ["stored"]
    with torch.compiler.config.patch(force_disable_caches=True):
        assert afresh(simple, X) == ["not stored: torch's `force_disable_caches` is set"]
    assert afresh(simple, X) == ["loaded"]


def test_the_key_covers_the_version_of_triton(monkeypatch):
    afresh(simple, X)
    monkeypatch.setattr("tracer.backends.environment.triton_version", lambda: "triton-0.0.dist-info")
    assert afresh(simple, X) == ["stored"]


def test_the_key_covers_inductors_settings_and_the_tracers_source(monkeypatch):
    assert afresh(simple, X) == ["stored"]
    monkeypatch.setenv("TORCHINDUCTOR_CPP_WRAPPER", "0")
    assert afresh(simple, X) == ["stored"]
    monkeypatch.setattr("tracer.backends.environment.own_digest", lambda: "another version")
    assert afresh(simple, X) == ["stored"]


@pytest.mark.parametrize(
    ("function", "settings", "why"),
    [
        (simple, {"backend": Capture()}, "only Inductor's work is kept"),
        (simple, {"backend": "eager"}, "only Inductor's work is kept"),
        (simple, {"verify": True}, "verify=True"),
        (lambda x: probe(x), {}, "the operator `tests.probe.default`, whose definition no guard covers"),
    ],
)
def test_what_is_not_stored_says_why(function, settings, why):
    (outcome,) = afresh(function, X, **settings)
    assert outcome.startswith("not stored: ") and why in outcome and not entries()


@pytest.mark.parametrize("value", ["", "off"])
def test_turned_off(monkeypatch, tmp_path, value):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("TRACER_CACHE_DIR", value)
    assert afresh(simple, X) == afresh(simple, X) == [""] and not os.listdir()


def truncate(entry):
    entry.write_bytes(entry.read_bytes()[:100])


def flip_a_bit(entry):
    data = bytearray(entry.read_bytes())
    data[len(data) // 2] ^= 1
    entry.write_bytes(data)


def open_to_others(entry):
    entry.chmod(0o666)


def replace_by_nonsense(entry):
    entry.unlink()
    storage.write(entry.parent.name, 0, b"not a pickle")


@pytest.mark.parametrize("damage", [truncate, flip_a_bit, open_to_others, replace_by_nonsense])
def test_damage_costs_a_compilation_and_one_warning(damage):
    stored = afresh(branching, X)
    for entry in entries():
        damage(entry)
    with pytest.warns(tracer.TracerWarning, match="An entry of the disk cache can't be used") as said:
        assert afresh(branching, X) == stored
    assert len(said) == 1
    cache._warned_about.clear()
    assert set(afresh(branching, X)) == {"loaded"}


def test_an_unusable_folder_costs_one_warning(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TRACER_CACHE_DIR", str(tmp_path / "file" / "cache"))
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        assert set(afresh(branching, X)) == {"not stored: Not a directory"}
    assert ["can't be written" in str(each.message) and str(tmp_path) in str(each.message) for each in said] == [True]
