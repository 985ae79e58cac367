"""The variable trackers: what each kind of value is while tracing.

A tracker holds a value's state, lists its `children`, and says how to `reconstruct` it if it escapes from the trace.
What operations on it mean is in `tracer.semantics`.
"""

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
from tracer.variables.containers import (
    DictVariable,
    ListVariable,
    SequenceVariable,
    SetVariable,
    SliceVariable,
    TupleVariable,
)
from tracer.variables.exceptions import ExceptionVariable, TracebackVariable
from tracer.variables.frames import Frame, Owner, Site, StartedCall
from tracer.variables.functions import CellVariable, FunctionVariable, MethodVariable, SuperVariable
from tracer.variables.generators import GeneratorVariable
from tracer.variables.iterators import DictIterator, RealIterator, SequenceIterator
from tracer.variables.ndarray import NUMPY_TYPES, NumpyNdarrayVariable
from tracer.variables.objects import BoxedVariable, NativeObjectVariable, ObjectVariable
from tracer.variables.storage import DataPointerVariable, Storage, StorageVariable
from tracer.variables.symnode import GraphScalar, InputScalar, SymNodeVariable
from tracer.variables.tensor import (
    DTensorVariable,
    JaggedVariable,
    OpaqueTensorVariable,
    SnapshotVariable,
    TensorSubclassVariable,
    TensorVariable,
    WrapperVariable,
)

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
    "CellVariable",
    "ClassVariable",
    "ConstantVariable",
    "DTensorVariable",
    "DataPointerVariable",
    "DeferredVariable",
    "DictIterator",
    "DictVariable",
    "ExceptionVariable",
    "Frame",
    "FunctionVariable",
    "GeneratorVariable",
    "GraphScalar",
    "InputScalar",
    "JaggedVariable",
    "LazyVariable",
    "ListVariable",
    "MethodVariable",
    "NativeObjectVariable",
    "NumpyNdarrayVariable",
    "ObjectVariable",
    "OpaqueTensorVariable",
    "RealIterator",
    "SequenceIterator",
    "SequenceVariable",
    "SetVariable",
    "Owner",
    "Site",
    "SliceVariable",
    "SnapshotVariable",
    "StartedCall",
    "Storage",
    "StorageVariable",
    "SuperVariable",
    "SymNodeVariable",
    "TensorSubclassVariable",
    "TensorVariable",
    "TracebackVariable",
    "TupleVariable",
    "VariableTracker",
    "WrapperVariable",
    "boolean",
    "fixed_class",
]
