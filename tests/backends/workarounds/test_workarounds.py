"""Each workaround mends its program, and is needed on just those versions of torch that its entry names.

When `test_without_it` fails on a new torch because the program has become right, set the entry's `before`.
"""

import os
import subprocess
import sys
from unittest import mock

import pytest
import torch
from faulty_programs import PROGRAMS
from torch._inductor.cpu_vec_isa import pick_vec_isa

from differential import compare_scenario
from tracer.backends.patching import find_function
from tracer.backends.workarounds.table import WORKAROUNDS, Patch

each_workaround = pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.cuda] * (each.only_on == "cuda")) for name, each in PROGRAMS.items()],
)


def is_here(hardware):
    if hardware == "cuda":
        return torch.cuda.is_available()
    # What counts is the code that Inductor writes. With conda's torch it finds no vectors, and writes scalar code.
    return "avx512" in str(pick_vec_isa()) and (hardware == "AVX512" or torch.cpu._is_avx512_bf16_supported())


def compare(name):
    capture = compare_scenario(PROGRAMS[name].scenario, PROGRAMS[name].tolerance, backend="inductor")
    assert capture.runs and not capture.breaks, capture
    assert capture.fallbacks == ["graph-failed"] * PROGRAMS[name].raises, capture


def goes_wrong_without(name):
    """The check of new graphs is off too, since it would hide the fault."""
    others = {key: each for key, each in WORKAROUNDS.items() if key != name}
    with (
        mock.patch.dict(WORKAROUNDS, others, clear=True),
        mock.patch("tracer.backends.choice.checked", lambda compiled, *rest: compiled),
    ):
        try:
            compare(name)
        except Exception as error:
            print(f"{type(error).__name__}: {str(error)[:300]}")
            return True
    return False


def test_each_has_a_program():
    assert PROGRAMS.keys() == WORKAROUNDS.keys()


def test_what_is_patched_exists():
    patches = [each.kind for each in WORKAROUNDS.values() if each.is_needed and isinstance(each.kind, Patch)]
    assert not [target for patch in patches for target in patch.targets.split() if find_function(target) is None]


@each_workaround
def test_with_it(name):
    if PROGRAMS[name].only_on == "cuda" and not is_here("cuda"):
        pytest.skip("torch finds no GPU")
    compare(name)


@each_workaround
def test_without_it(name):
    program = PROGRAMS[name]
    if not WORKAROUNDS[name].is_needed:
        pytest.skip("it is off for this version of torch")
    if torch.__version__ < "2.13" and WORKAROUNDS[name].before != "2.13":
        pytest.skip("a later torch has the fault too, and the program is written for that")
    if program.only_on is not None and not is_here(program.only_on):
        pytest.skip(f"the fault shows on {program.only_on}")
    if program.crashes:
        path = os.pathsep.join(sys.path)
        child = subprocess.run([sys.executable, __file__, name], env={**os.environ, "PYTHONPATH": path}, check=False)
        assert child.returncode < 0 or child.returncode == 3
    else:
        assert goes_wrong_without(name)


if __name__ == "__main__":
    sys.exit(3 if goes_wrong_without(sys.argv[1]) else 0)
