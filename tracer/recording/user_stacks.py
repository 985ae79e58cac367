"""Maps a position in the traced code to the user's file, line and callers."""

from __future__ import annotations

import linecache
from typing import NamedTuple

from tracer.events import SourceSpan, Stack, is_own_file
from tracer.ir.guards.render import spell
from tracer.variables import Site


class UserStack(NamedTuple):
    stack: Stack = ()
    callers: tuple[str, ...] = ()
    text: str = ""
    """The stack in the form of a traceback, as FX keeps it."""
    module: tuple[str, str] = ("", "")
    """The innermost `nn.Module` that is running: how the code reaches it, and the name of its class."""


class UserStacks:
    """Works out the user's stack for each site once, however many operators run below it."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Site, UserStack]] = {}

    def of(self, site: Site | None) -> UserStack:
        unknown = []
        while site is not None and id(site) not in self._known:
            unknown.append(site)
            site = site.caller
        origin = UserStack() if site is None else self._known[id(site)][1]
        for site in reversed(unknown):
            code = site.routine.code
            if not is_own_file(code.co_filename):
                place = SourceSpan.of(code, site.routine.position_to_show(site.pc))
                owner, module = site.owner, origin.module
                caller = f"{owner.class_name}.{code.co_name}" if owner else code.co_qualname
                if owner and owner.is_module:
                    module = spell(owner.source) if owner.source else "", owner.class_name
                line = linecache.getline(place.file, place.line).strip()
                text = f'  File "{place.file}", line {place.line}, in {code.co_name}\n    {line}\n'
                origin = UserStack((*origin.stack, place), (*origin.callers, caller), origin.text + text, module)
            self._known[id(site)] = site, origin
        return origin
