"""The `tracer` command: its arguments and its exit status. The commands themselves are in `tracer.commands`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from tracer.commands import cache, doctor, explain, reasons, run, saved
from tracer.commands.status import INTERRUPTED, USAGE_ERROR, UsageError
from tracer.report.layout import printable


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    try:
        options = parser.parse_args(argv)
        if options.command is None:
            parser.print_help(sys.stderr)
            return USAGE_ERROR
        return int(options.command(options))
    except UsageError as error:
        print("tracer:", printable(str(error)).replace("\n", "\\n"), file=sys.stderr)
        return USAGE_ERROR
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # The reader has seen enough, as with `| head`. Python flushes once more on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="tracer",
        description="Find out what the tracer captures of a PyTorch program, and which line to change.",
        epilog="Exit status: 0; 1 over a budget; 2 for a wrong call or an unreadable file; a failing script's own.",
        allow_abbrev=False,
    )
    parser.set_defaults(command=None)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")

    def command(name: str, action: Callable[[argparse.Namespace], int], purpose: str) -> argparse.ArgumentParser:
        description = f"{purpose[0].upper()}{purpose[1:]}."
        subparser = commands.add_parser(name, help=purpose, description=description, allow_abbrev=False)
        subparser.set_defaults(command=action)
        return subparser

    _explain_arguments(command("explain", explain.run, "run a script, and report its gain and what to fix first"))

    routed = command("run", run.run, "run a script with torch.compile routed to the tracer")
    routed.usage = "tracer run SCRIPT|-m MODULE [ARGS]"
    _program_arguments(routed)

    view = command("view", saved.view, "open a saved report as a self-contained page")
    view.add_argument("reports", metavar="REPORT.json", nargs="+", help="one report, or one for each rank")
    view.add_argument("-o", "--output", metavar="F.html", help="write the page here, and don't open a browser")

    diff = command("diff", saved.diff, "show the breaks and recompilations that came and went")
    diff.add_argument("old", metavar="OLD.json")
    diff.add_argument("new", metavar="NEW.json")

    catalogue = command("reasons", reasons.run, "list the reasons for breaks and fallbacks, or explain one")
    catalogue.add_argument("slug", metavar="SLUG", nargs="?")
    catalogue.add_argument("--markdown", action="store_true", help="print the reference page")

    command("cache", cache.run, "show or clear the disk cache").add_argument("action", choices=("info", "clear"))
    command("doctor", doctor.run, "check Python, torch, the compilers and the cache folder")
    return parser


def _explain_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "tracer explain [OPTIONS] SCRIPT|-m MODULE [ARGS]"
    parser.epilog = "Options come before the script. Whatever follows it is the script's own."
    add = parser.add_argument
    add("--json", metavar="F", help="save the report, for `tracer view` and `tracer diff`")
    add("--html", metavar="F", help="save the report as a self-contained page")
    add(
        "--backend",
        metavar="NAME",
        choices=explain.BACKENDS,
        help="eager, aot_eager or inductor, in place of the script's own. eager is quick, and a budget's default",
    )
    add("--target", metavar="MODULE:NAME", action="append", default=[], help="also trace this function or module class")
    add("--max-breaks", metavar="N", type=_budget, help="exit with 1 if more than N places break or fall back")
    add("--max-recompiles", metavar="N", type=_budget, help="exit with 1 after more than N recompilations")
    _program_arguments(parser)


def _program_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-m", dest="module", nargs=argparse.REMAINDER, help="MODULE [ARGS]: run a module, as `python -m` does")
    add("script", metavar="SCRIPT [ARGS]", nargs=argparse.REMAINDER, help="the script to run, as `python` does")


def _budget(text: str) -> int:
    if not text.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0")
    return int(text)
