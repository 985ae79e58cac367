"""Builds an sdist, a wheel from that, and uses it from a directory with a user's own `variables.py` and `cli.py`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BUILD_FILES = ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md")


def python(*args, cwd, **variables):
    environment = {**os.environ, **variables}
    done = subprocess.run([sys.executable, *map(str, args)], cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    source, built, site = map(tmp_path_factory.mktemp, ("source", "built", "site"))
    for name in ("tracer", "variables"):
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    for path in filter(Path.exists, map(ROOT.joinpath, BUILD_FILES)):
        shutil.copy(path, source)
    python("-c", f"from setuptools import build_meta; build_meta.build_sdist({str(built)!r})", cwd=source)
    offline = "--no-index", "--no-deps", "--no-cache-dir"
    python("-m", "pip", "wheel", *offline, "--no-build-isolation", *built.glob("*.tar.gz"), cwd=built)
    python("-m", "pip", "install", *offline, "--no-compile", "--target", site, *built.glob("*.whl"), cwd=built)
    return site


def test_the_wheel_holds_the_package_and_nothing_beside_it(site):
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"bin", "tracer"}
    wanted = [
        *(
            path.relative_to(ROOT)
            for pattern in ("*.py", "*.pyi", "py.typed")
            for path in ROOT.glob(f"tracer/**/{pattern}")
        ),
        *(path.relative_to(ROOT) for path in ROOT.glob("tracer/report/static/*")),
        *("tracer" / path.relative_to(ROOT) for path in ROOT.glob("variables/**/*.py")),
    ]
    assert [path for path in wanted if not (site / path).is_file()] == []


def test_a_users_own_modules_do_not_shadow_ours(site, tmp_path):
    for name in ("variables", "cli"):
        (tmp_path / f"{name}.py").write_text("owner = 'user'\n")
    program = (
        "import cli, variables, tracer._native, tracer.cli, tracer.variables\n"
        "assert cli.owner == variables.owner == 'user'\n"
        "for module in tracer._native, tracer.cli, tracer.variables: print(module.__file__)"
    )
    files = python("-c", program, cwd=tmp_path, PYTHONPATH=str(site)).splitlines()
    assert [Path(file).is_relative_to(site) for file in files] == [True] * 3
    assert "explain" in python(site / "bin" / "tracer", "--help", cwd=tmp_path, PYTHONPATH=str(site))


def test_an_unknown_python_is_refused_with_the_reason():
    program = "import runpy, setuptools, sys; sys.version_info = (3, 15, 0); runpy.run_path('setup.py')"
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1 and "3.11 to 3.14" in done.stderr
