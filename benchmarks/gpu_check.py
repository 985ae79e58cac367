"""Runs every CUDA test, and times the real models with and without CUDA graphs, within a time limit.

All the commands run at once, since most of their time goes into compiling on the CPU. Each leaves its output in a file.
Then the benchmarks run again, one at a time and from the caches, for figures that no other process has disturbed.
"""

from __future__ import annotations

import argparse
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch

from benchmarks.real_models.models import MODELS

_MODES = ("default", "reduce-overhead")


def _benchmark(mode: str, *models: str) -> list[str]:
    chosen = [f"--only={model}" for model in models]
    return ["benchmarks.real_models", "--device=cuda", f"--mode={mode}", "--steps=30", *chosen]


def run_together(commands: dict[str, list[str]], folder: Path, deadline: float) -> bool:
    """Runs `python -m` on each command, prints how each has ended, and tells whether all have succeeded."""
    environment = {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1", **os.environ}
    running = {}
    for name, command in commands.items():
        with (folder / f"{name}.txt").open("w") as log:
            running[name] = subprocess.Popen(
                [sys.executable, "-m", *command], stdout=log, stderr=log, env=environment, start_new_session=True
            )
    try:
        while time.monotonic() < deadline and None in [each.poll() for each in running.values()]:
            time.sleep(0.2)
    finally:
        for process in (each for each in running.values() if each.poll() is None):
            os.killpg(process.pid, signal.SIGKILL)
    for name, process in running.items():
        outcome = {0: "ok", -signal.SIGKILL: "out of time"}.get(process.wait(), "FAILED")
        lines = (folder / f"{name}.txt").read_text(errors="replace").splitlines()
        print(f"{name}: {outcome}", *([line for line in lines if line.startswith("| `")] or lines[-1:]), sep="\n    ")
    return not any(each.returncode for each in running.values())


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("folder", type=Path, help="where the output files go")
    parser.add_argument("--seconds", type=int, default=560, help="what still runs after this long is stopped")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    options.folder.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + options.seconds
    first = {f"{model}-{mode}": _benchmark(mode, model) for mode in _MODES for model in MODELS}
    first["tests"] = ["pytest", "-q", "-m", "cuda", "tests/backends", "tests/semantics/tensors"]
    has_passed = run_together(first, options.folder, deadline)
    for mode in _MODES:
        has_passed &= run_together({f"alone-{mode}": _benchmark(mode)}, options.folder, deadline)
    return int(not has_passed)


if __name__ == "__main__":
    sys.exit(main())
