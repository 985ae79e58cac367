"""Converts a segment's listing for the report."""

from __future__ import annotations

from tracer import events
from tracer.report import kernels
from tracer.report.excerpts import Excerpts
from tracer.report.records import Listing, Node, Scope


def converted(listing: events.Listing, excerpts: Excerpts, times: kernels.KernelTimes) -> Listing:
    """Nodes share most of their stacks, so these are stored once, as a tree."""
    scopes: list[Scope] = []
    known: dict[tuple[int | None, str, events.SourceSpan], int] = {}
    nodes = []
    for node in listing.nodes:
        scope = None
        for depth, place in enumerate(node.stack):
            caller = node.callers[depth] if depth < len(node.callers) else place.function
            key = (scope, caller, place)
            if key not in known:
                known[key] = len(scopes)
                scopes.append(Scope(scope, caller, excerpts.frame(place)))
            scope = known[key]
        facts = node.name, node.kind, node.target, node.code, list(node.inputs), node.value
        nodes.append(Node(*facts, scope, node.module, node.module_class))
    code, found = kernels.joined(listing.generated, times)
    return Listing(nodes, scopes, list(listing.guards), listing.prologue, listing.epilogue, code, listing.script, found)
