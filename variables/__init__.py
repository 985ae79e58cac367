"""What a value is while tracing. Variables hold state; what operations on them mean is in `tracer.semantics`."""

from tracer.variables.base import (
    EXHAUSTED,
    FALSE,
    NONE,
    NOT_IMPLEMENTED,
    NULL,
    TRUE,
    UNBOUND,
    ClassVariable,
    ConstantVariable,
    DeferredVariable,
    LazyVariable,
    VariableTracker,
    boolean,
    fixed_class,
)
from tracer.variables.containers import DictVariable, ListVariable, SequenceVariable, SetVariable, TupleVariable
from tracer.variables.functions import Frame, FunctionVariable, GeneratorVariable, Site, StartedCall
from tracer.variables.iterators import DictIterator, RealIterator, SequenceIterator
from tracer.variables.ndarray import NUMPY_TYPES, NumpyNdarrayVariable
from tracer.variables.objects import BoxedVariable, ExceptionVariable, ObjectVariable
from tracer.variables.symnode import GraphScalar, InputScalar, SymNodeVariable
from tracer.variables.tensor import Storage, TensorVariable

__all__ = [
    "EXHAUSTED",
    "FALSE",
    "NONE",
    "NOT_IMPLEMENTED",
    "NULL",
    "NUMPY_TYPES",
    "TRUE",
    "UNBOUND",
    "BoxedVariable",
    "ClassVariable",
    "ConstantVariable",
    "DeferredVariable",
    "DictIterator",
    "DictVariable",
    "ExceptionVariable",
    "Frame",
    "FunctionVariable",
    "GeneratorVariable",
    "GraphScalar",
    "InputScalar",
    "LazyVariable",
    "ListVariable",
    "Storage",
    "NumpyNdarrayVariable",
    "ObjectVariable",
    "RealIterator",
    "SequenceIterator",
    "SequenceVariable",
    "SetVariable",
    "Site",
    "StartedCall",
    "SymNodeVariable",
    "TensorVariable",
    "TupleVariable",
    "VariableTracker",
    "boolean",
    "fixed_class",
]
