import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
_AMBIENT = ("RANK", "WORLD_SIZE", "BROWSER", "FORCE_COLOR", "NO_COLOR", "TRACER_LOG")


class Shell:
    """A folder with a space in its name, in which `tracer` runs as a subprocess."""

    def __init__(self, folder):
        self.folder = folder / "my project"
        self.folder.mkdir()
        self.environment = {name: value for name, value in os.environ.items() if name not in _AMBIENT} | {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
            "PYTHONIOENCODING": "utf-8",
            "TRACER_CACHE_DIR": str(folder / "cache"),
            "COLUMNS": "80",
            "OMP_NUM_THREADS": "1",
        }

    def write(self, name, text, encoding="utf-8"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(textwrap.dedent(text).lstrip("\n").encode(encoding))
        return path

    def python(self, *arguments, stdin="", **environment):
        options = {"cwd": self.folder, "env": self.environment | environment, "encoding": "utf-8", "timeout": 300}
        return subprocess.run([sys.executable, *map(str, arguments)], input=stdin, capture_output=True, **options)

    def tracer(self, *arguments, status=0, **options):
        result = self.python("-m", "tracer", *arguments, **options)
        assert result.returncode == status, result.stdout + result.stderr
        result.words = " ".join(result.stdout.split())
        return result

    def refuses(self, *arguments, **options):
        """The one line of a wrong call."""
        (line,) = self.tracer(*arguments, status=2, **options).stderr.splitlines()
        assert line.startswith("tracer: ")
        return line


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


@pytest.fixture
def saved(shell):
    path = shell.folder / "a report.json"
    path.write_bytes((ROOT / "tests" / "report" / "version1.json").read_bytes())
    return path
