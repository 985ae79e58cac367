"""Lowers the opcodes with which the body of a class uses its namespace."""

from __future__ import annotations

import operator
from typing import Any

from tracer.cpython import intrinsics
from tracer.cpython.emitter import Emitter
from tracer.cpython.lowering.table import lowers
from tracer.cpython.lowering.values import load_from_class_namespace


def namespace_of_body() -> Any:
    """The namespace that the innermost class body fills. Such a body is traced whole or not at all."""
    raise NotImplementedError("only a trace can call this")


def _set_up_annotations(namespace: Any) -> None:
    if "__annotations__" not in namespace:
        namespace["__annotations__"] = {}


@lowers("LOAD_LOCALS")
def load_namespace(out: Emitter, arg: int) -> None:
    out.apply(namespace_of_body, 0)


@lowers("SETUP_ANNOTATIONS")
def set_up_annotations(out: Emitter, arg: int) -> None:
    load_namespace(out, arg)
    out.perform(_set_up_annotations, 1)


@lowers("STORE_NAME")
def store_name(out: Emitter, name: int) -> None:
    load_namespace(out, name)
    out.const(out.name(name))
    out.reorder(("value", "namespace", "name"), ("namespace", "name", "value"))
    out.perform(operator.setitem, 3)


@lowers("DELETE_NAME")
def delete_name(out: Emitter, name: int) -> None:
    load_namespace(out, name)
    out.const(out.name(name))
    out.perform(intrinsics.delete_global, 2)


@lowers("LOAD_NAME LOAD_CLASSDEREF")
def load_name(out: Emitter, arg: int) -> None:
    load_namespace(out, arg)
    load_from_class_namespace(out, arg)
