"""Runs `rank_scenarios` in two real processes, on gloo over loopback. They share one cache folder."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import rank_scenarios

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
TESTS = Path(__file__).parents[2]


def environment(cache):
    path = os.pathsep.join([str(TESTS / "helpers"), str(TESTS.parent)])
    settings = {"GLOO_SOCKET_IFNAME": LOOPBACK, "OMP_NUM_THREADS": "1", "TRACER_CACHE_DIR": str(cache)}
    return {**os.environ, **settings, "PYTHONPATH": path}


def run_pair(folder, names):
    """Each scenario's errors, as far as the ranks got."""
    ranks = [
        subprocess.Popen([sys.executable, rank_scenarios.__file__, rank, folder, *names], env=environment(folder / "c"))
        for rank in "01"
    ]
    try:
        statuses = [rank.wait(timeout=600) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    files = [folder / f"rank{rank}.json" for rank in "01"]
    results = [json.loads(file.read_text()) if file.exists() else {} for file in files]
    reached = names[: max(1, *map(len, results))]
    died = f"the ranks ended with {statuses}"
    return {name: [error for each in results if (error := each.get(name, died))] for name in reached}


@pytest.fixture(scope="module")
def errors(request, tmp_path_factory):
    """One pair of processes runs all chosen scenarios. After a failure, a new pair carries on."""
    chosen = [item.callspec.params["name"] for item in request.session.items if item.originalname == "test_scenario"]
    found = {}
    while remaining := [name for name in chosen if name not in found]:
        found |= run_pair(tmp_path_factory.mktemp("ranks"), remaining)
    return found


@pytest.mark.parametrize("name", rank_scenarios.SCENARIOS)
def test_scenario(name, errors):
    if errors[name]:
        pytest.fail("\n".join(errors[name]), pytrace=False)


def test_the_example_under_torchrun_writes_a_report_for_each_rank(tmp_path):
    launch = "torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    explain = ["--local-addr", "127.0.0.1", "-m", "tracer", "explain", "--json", tmp_path / "report.json"]
    example = "-m examples.distributed --steps 1 --backend eager"
    command = [sys.executable, "-m", *launch.split(), *explain, *example.split()]
    settings = {**environment(tmp_path / "cache"), "CUDA_VISIBLE_DEVICES": ""}
    output = tmp_path / "output.txt"
    with output.open("w") as file:
        launcher = subprocess.Popen(command, env=settings, stdout=file, stderr=subprocess.STDOUT)
    try:
        status = launcher.wait(timeout=240)
    finally:
        launcher.terminate()  # It ends its ranks, which a kill would leave running.
    assert status == 0 and "step   0  loss" in output.read_text(), output.read_text()
    for rank in range(2):
        report = json.loads((tmp_path / f"report.rank{rank}.json").read_text())
        assert {each["reason"] for each in report["breaks"]} == {"data-parallel", "real-backward"}
        assert report["graphs"] and not report["fallbacks"]
