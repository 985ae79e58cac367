"""`tracer explain` runs a program as `python` does. These programs don't import torch, so they are quick."""

import json
import subprocess
import sys
import zipapp

import pytest

DESCRIBE = """
    import os, pickle, sys
    class Point: pass
    print(sys.argv, __name__, os.path.abspath(sys.path[0]), os.path.abspath(__file__), __package__)
    print(__spec__ and __spec__.name, type(pickle.loads(pickle.dumps(Point()))), input(), "torch" in sys.modules)
    print(__doc__, type(__builtins__), (lambda x: 0).__annotations__)
"""
ARGUMENTS = ["--json", "a b", "-m", "--", "--help", "--max"]


@pytest.mark.parametrize(
    "program", [["sub dir/run.py"], ["-m", "pack.run"], ["-m", "pack"], ["pack"], ["pack.pyz"]], ids=" ".join
)
def test_a_program_sees_what_it_sees_under_python(shell, program):
    for name in ("sub dir/run.py", "pack/run.py", "pack/__main__.py"):
        shell.write(name, DESCRIBE)
    zipapp.create_archive(shell.folder / "pack", shell.folder / "pack.pyz")
    expected = shell.python(*program, *ARGUMENTS, stdin="typed\n").stdout
    result = shell.tracer("explain", *program, *ARGUMENTS, stdin="typed\n")
    assert "typed False" in expected and result.stdout.startswith(expected)
    assert "`--json` went to the script" in result.words
    assert "Nothing was traced." in result.words and "--target MODULE:NAME" in result.words


@pytest.mark.parametrize(
    "source, status, failure",
    [
        ("def fail():\n    raise KeyError('lost')\nfail()", 1, "The script failed with KeyError."),
        ("def broken(:", 1, "The script failed with SyntaxError."),
        ("raise SystemExit(7)", 7, "The script exited with status 7."),
        ("raise SystemExit('no data')", 1, "The script exited with status 1."),
        ("raise SystemExit", 0, ""),
    ],
)
def test_a_failing_script_prints_what_python_prints_and_keeps_its_status(shell, source, status, failure):
    shell.write("run.py", source + "\n")
    result = shell.tracer("explain", "--json", "out.json", "run.py", status=status)
    assert result.stderr == shell.python("run.py").stderr
    assert failure in result.words
    assert json.loads((shell.folder / "out.json").read_text())["run"]["failure"] == failure


@pytest.mark.parametrize("name, status, words", [("SIGINT", 130, "interrupted"), ("SIGTERM", 143, "SIGTERM")])
def test_a_script_that_is_stopped_still_gives_its_report(shell, name, status, words):
    setup = "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
    shell.write("run.py", f"{setup}signal.raise_signal(signal.{name})\nprint('went on')")
    result = shell.tracer("explain", "--json", "out.json", "run.py", status=status)
    assert words in result.words and "went on" not in result.words and (shell.folder / "out.json").exists()


def test_the_report_waits_for_threads_and_comes_once_from_a_script_that_forks(shell):
    shell.write(
        "run.py",
        """
        import concurrent.futures, os, threading
        if os.fork() == 0:
            raise SystemExit
        os.wait()
        pool = concurrent.futures.ThreadPoolExecutor()
        pool.submit(int).result()
        threading.Thread(target=lambda: (threading.main_thread().join(), print("late"))).start()
        """,
    )
    words = shell.tracer("explain", "run.py").words
    assert words.startswith("late Verdict") and words.count("Verdict") == 1


def test_spawned_processes_run_and_the_report_says_that_it_does_not_cover_them(shell):
    shell.write(
        "run.py",
        """
        import multiprocessing
        def work(): print("child")
        if __name__ == "__main__":
            child = multiprocessing.get_context("spawn").Process(target=work)
            child.start(), child.join()
        """,
    )
    words = shell.tracer("explain", "run.py").words
    assert words.startswith("child Verdict") and "aren't recorded" in words


def test_a_reader_that_stops_early_causes_no_error(shell):
    shell.write("run.py", "import sys; sys.stdin.read()")
    command = [sys.executable, "-m", "tracer", "explain", "--json", "out.json", "run.py"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=shell.folder, env=shell.environment, **pipes) as process:
        process.stdout.close()
        process.stdin.close()
        assert (process.wait(timeout=120), process.stderr.read()) == (0, b"")
    assert (shell.folder / "out.json").exists()


def test_a_script_may_change_folder_and_close_stdout(shell):
    shell.write("run.py", "import os, sys\nos.chdir('..')\nsys.stdout.close()")
    assert "Wrote out.json" in shell.tracer("explain", "--json", "out.json", "run.py").words
    assert (shell.folder / "out.json").exists()


def test_each_rank_writes_its_own_files(shell):
    shell.write("run.py", "")
    arguments = ("explain", "--json", "out.json", "--html", "out.html", "run.py")
    first, second = (shell.tracer(*arguments, RANK=rank, WORLD_SIZE="2") for rank in "01")
    assert "Verdict" in first.words and second.words.startswith("Rank 1: Nothing was traced.")
    names = sorted(path.name for path in shell.folder.glob("out*"))
    assert names == ["out.rank0.html", "out.rank0.json", "out.rank1.html", "out.rank1.json"]


def test_a_budget_does_not_pass_when_nothing_was_traced(shell):
    shell.write("run.py", "")
    assert "nothing was traced" in shell.refuses("explain", "--max-breaks", "0", "run.py")


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("", "needs a script"),
        ("absent.py", "absent.py: there is no such file"),
        ("empty", "no __main__.py"),
        ("-m absent.module", "there is no such module"),
        ("--backend fast run.py", "invalid choice: 'fast'"),
        ("--max-breaks -1 run.py", "not a whole number"),
        ("--json absent/out.json run.py", "doesn't exist"),
        ("--html empty run.py", "it is a folder"),
        ("--json run.py library.py", "won't write a report to run.py"),
        ("--json out --html out run.py", "already uses that file"),
        ("--target step run.py", "write it as MODULE:NAME"),
        ("--target absent:step run.py", "there is no module absent"),
        ("--target run:stpe run.py", "did you mean step?"),
        ("--target library:Nett run.py", "library has no Nett; did you mean Net?"),
        ("--target library:SIZE run.py", "of type int, not a function"),
        ("--target library:Net run.py", "no forward"),
        ("--target run:step library.py", "never imported run"),
    ],
)
def test_a_wrong_call_gets_one_line(shell, arguments, cause):
    shell.write("run.py", "try:\n    import library\nexcept Exception:\n    pass\ndef step(): pass\nopen('ran', 'w')")
    shell.write("library.py", "SIZE = 1\nclass Net: pass")
    (shell.folder / "empty").mkdir()
    assert cause in shell.refuses("explain", *arguments.split())
    assert not (shell.folder / "ran").exists()
