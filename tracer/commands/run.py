"""`tracer run`: runs a program with its calls of `torch.compile` routed to the tracer."""

from __future__ import annotations

import argparse

from tracer.commands.program import Program
from tracer.commands.targets import route_torch_compile


def run(options: argparse.Namespace) -> int:
    program = Program.named_in(options, "run")
    program.prepare()
    route_torch_compile()
    return program.run_plainly()
