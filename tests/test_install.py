"""Builds an sdist and from that a wheel, installs it in a new environment, and uses it as a user would."""

import json
import os
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BUILD_FILES = ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md")

JOB = """\
import sys; sys.modules["numpy"] = None  # It isn't a dependency.
import cli, torch, tracer, variables

@tracer.trace
def step(x: torch.Tensor, scale: float = 1.0) -> list[float]:
    if x.sum() > 0:
        x = x * scale
    return x.tolist()

print(cli.owner, variables.owner, step(torch.ones(2), 3.0), tracer.__file__)
"""
TYPED_USE = """\
from tracer import trace

def step(count: int, *, name: str = "") -> bytes: return b""

reveal_type(trace(step))
reveal_type(trace(fullgraph=True)(step))
"""


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    source, built, prefix = map(tmp_path_factory.mktemp, ("source", "built", "environment"))
    for name in ("tracer", "variables"):
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    for path in filter(Path.exists, map(ROOT.joinpath, BUILD_FILES)):
        shutil.copy(path, source)
    run(sys.executable, "-c", f"from setuptools import build_meta; build_meta.build_sdist({str(built)!r})", cwd=source)
    pip, offline = (sys.executable, "-m", "pip"), ("--no-index", "--no-deps", "--no-cache-dir")
    run(*pip, "wheel", *offline, "--no-build-isolation", *built.glob("*.tar.gz"), cwd=built)
    venv.create(prefix, symlinks=True)
    run(
        *pip,
        "--python",
        prefix / "bin" / "python",
        "install",
        *offline,
        "--no-compile",
        *built.glob("*.whl"),
        cwd=built,
    )
    # This lends it torch. Python reads no `.pth` file in a lent folder, so the checkout stays out of sight.
    (packages(prefix) / "lent.pth").write_text("\n".join(site.getsitepackages()))
    return prefix


def packages(prefix):
    return next(prefix.glob("lib/python3.*/site-packages"))


def test_the_wheel_holds_the_package_and_nothing_beside_it(prefix):
    assert {path.name for path in packages(prefix).iterdir() if path.suffix != ".dist-info"} == {"lent.pth", "tracer"}
    patterns = ("tracer/**/*.py", "tracer/*.pyi", "tracer/py.typed", "tracer/report/static/*")
    wanted = [path.relative_to(ROOT) for pattern in patterns for path in ROOT.glob(pattern)]
    wanted += ["tracer" / path.relative_to(ROOT) for path in ROOT.glob("variables/**/*.py")]
    assert [path for path in wanted if not (packages(prefix) / path).is_file()] == []


def test_a_job_and_the_viewer_run_beside_a_users_own_modules(prefix, tmp_path):
    for name in ("variables", "cli"):
        (tmp_path / f"{name}.py").write_text("owner = 'user'\n")
    (tmp_path / "job.py").write_text(JOB)
    printed = run(prefix / "bin" / "tracer", "explain", "--json", "report.json", "job.py", cwd=tmp_path)
    assert printed.startswith(f"user user [3.0, 3.0] {packages(prefix) / 'tracer' / '__init__.py'}\n")
    report = json.loads((tmp_path / "report.json").read_text())
    assert [(stop["reason"], stop["line"]) for stop in report["breaks"]] == [("tensor-branch", 6)]
    assert len(report["graphs"]) == 2 and not report["fallbacks"]
    run(prefix / "bin" / "python", "-m", "tracer", "view", "report.json", "--output", "page.html", cwd=tmp_path)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "if x.sum() > 0:" in page and "function overviewView" in page


def test_a_type_checker_sees_the_signature_of_a_traced_function(prefix, tmp_path):
    (tmp_path / "use.py").write_text(TYPED_USE)
    # Reading torch would take minutes.
    (tmp_path / "mypy.ini").write_text("[mypy]\nfollow_imports=skip\n[mypy-tracer,tracer.api]\nfollow_imports=silent\n")
    notes = run(sys.executable, "-m", "mypy", "--python-executable", prefix / "bin" / "python", "use.py", cwd=tmp_path)
    assert notes.replace("builtins.", "").count("def (count: int, *, name: str =) -> bytes") == 2


def test_an_unknown_python_is_refused_with_the_reason():
    program = "import runpy, setuptools, sys; sys.version_info = (3, 15, 0); runpy.run_path('setup.py')"
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and "3.11 to 3.14" in done.stderr
