"""Every NumPy function that has an equivalent, on drawn dtypes, shapes, layouts and values."""

import operator
import warnings

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import tracer
from differential import Capture
from tracer import events
from tracer.semantics.numpy.equivalents import FUNCTIONS

UFUNCS = [getattr(np, name) for name in FUNCTIONS if isinstance(getattr(np, name, None), np.ufunc)]
OPERATORS = "+ - * / // % ** << >> & | ^"
EXPRESSIONS = [
    *(f"np.{ufunc.__name__}({'a' if ufunc.nin == 1 else 'a, b'})" for ufunc in UFUNCS),
    *(f"{left} {symbol} {right}" for symbol in f"{OPERATORS} < ==".split() for left, right in ("ab", "an", "na")),
    *(f"operator.i{name}(a, {other})" for name in "add mul truediv floordiv pow or".split() for other in "bn"),
    *(
        f"a.{name}({options})"
        for name in "sum mean prod max min all any std var argmax argmin".split()
        for options in ("", "axis=-1", "0, keepdims=True")
    ),
    *"""
    -a; +a; ~a; abs(a); np.add(a, b, out=a); np.sum(a, axis=(0, 1)); np.sum([a, a], 0); a.sum(dtype=np.float32)
    np.amax(a); np.amin(a, 0); a.std(ddof=1); a.cumsum(); np.cumprod(a, -1); np.count_nonzero(a, axis=0)
    np.linalg.norm(a); np.linalg.norm(a, 1, axis=-1); np.diff(a); np.sort(a); a.argsort(kind="stable"); a.round()
    np.around(a, 1); a.clip(0, n); np.clip(a, b, None); np.where(a, b, n); np.where(a > 0); np.nan_to_num(a)
    a.dot(b); np.dot(a, b.T); np.outer(a, b); np.einsum("...i,...i->...", a, b); a @ b; a @ b.T; a[0]; a[-1, ...]
    a[..., None, 1:]; a[::2]; a[a > 0]; a[[0, 0]]; a[0, :, [0, 1]]; a[b]; a[a.argmax() % 2]; a[:, [[0], [1]], [1, 0]]
    a[0, ..., [0, 1]]; a[None, 0, None, [0]]; a.take([0, 1], axis=-1); np.take(a, 0); a.nonzero(); put(a, 0, n)
    put(a, ..., b); put(a, a > 0, n); put(a, slice(1, None), a[:-1]); put(a, [0, 0], n); a.fill(n)
    put(a, (0, slice(None), [0, 1]), n); put(a, a > 0, a[a > 0] * 2); put(a, 0, [1, 2, 3]); np.array(a)
    np.asarray(a); np.asanyarray(a, np.float32); np.asfortranarray(a); np.ascontiguousarray(a); a.copy(); np.copy(a)
    a.astype(b.dtype); a.astype(bool, copy=False); np.float32(a); np.array([a, b]); np.atleast_1d(a)
    np.array([a.sum(), n]); np.zeros_like(a); np.ones_like(a, dtype=int); np.full_like(a, n)
    np.full((2, 3), a.max()); a.reshape(-1); a.reshape(1, -1); np.reshape(a, (-1, 1)); a.ravel(); a.flatten(); a.T
    a.transpose(); np.transpose(a); a.transpose(1, 0); a.squeeze(); np.expand_dims(a, -1)
    np.broadcast_to(a, (2, *a.shape)); a.swapaxes(0, -1); np.moveaxis(a, 0, -1); np.concatenate([a, b])
    np.concatenate((a, a), axis=-1); np.stack([a, b], -1); np.hstack([a, b]); np.vstack([a, b]); np.dstack([a, b])
    np.column_stack([a, b]); np.append(a, n); np.split(a, 2); np.array_split(a, [1], -1); np.tile(a, 2); a.repeat(2)
    np.repeat(a, 2, axis=0); np.roll(a, 1); np.roll(a, -1, 0); np.triu(a); np.tril(a, -1); np.pad(a, 1)
    np.pad(a, (0, 2), constant_values=n); a.item(); a.tolist(); float(a.sum()); bool(a.any()); len(a); list(a)
    (a.shape, a.ndim, a.size, a.itemsize, a.nbytes, a.dtype.name); a.max() * n; a.min() < b; np.isclose(a, b)
    np.allclose(a, b, atol=1); np.array_equal(a, b); np.nansum(a); np.nanmean(a, 0); np.tensordot(a, b, (0, 0))
    np.atleast_2d(a); round(a.sum(), 1); (np.shape(a), np.size(a), np.ndim(a), np.isscalar(a.sum()))
    np.take_along_axis(a, (b > 0).astype(int) - 1, -1); np.take_along_axis(a, a.argsort(0, kind="stable")[:1], axis=0)
    np.put_along_axis(a, (b > 0).astype(int) - 1, n, -1); np.put_along_axis(a, a.argmax(0, keepdims=True), n, axis=0)
    """.replace("\n", ";").split(";"),
]
EXPRESSIONS = [text.strip() for text in EXPRESSIONS if text.strip()]
DTYPES = [np.float32, np.float64, np.int64, np.int32, np.uint8, np.bool_, np.int8, np.float16, np.complex64]
SHAPES = [(2, 3), (3,), (2, 2, 3), (3, 3), (), (1, 3), (0, 3), (2, 1)]
NUMBERS = [2, 0.5, -1, 0, True, 300, np.float32(1.5), np.float64(-2.5), np.int64(3), np.uint8(2)]


def put(array, key, value):
    array[key] = value


def make_array(dtype, shape, layout, seed):
    random = np.random.default_rng(seed)
    values = np.asarray(random.integers(-6, 7, shape) / 2)
    if np.dtype(dtype).kind != "f":
        values = np.asarray(values * 2).astype(np.int64)
    elif seed % 3 == 0:
        values = np.where(random.random(shape) < 0.3, random.choice([np.nan, np.inf, -np.inf], shape), values)
    array = values.astype(dtype, order="F" if layout == "transposed" else "C")
    return np.stack([array, array], -1)[..., 0] if layout == "gaps" else array


def outcome(function, operands):
    """The operands pass through tensors, so that they are results of the graph, which no prologue can work on."""
    a, b = (torch.from_numpy(make_array(*operand)) for operand in operands[:2])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", tracer.TracerWarning)
        try:
            with np.errstate(all="ignore"):
                return function(a, b, operands[2])
        except (TypeError, ValueError, IndexError, OverflowError, AttributeError) as error:
            return error, a.numpy(), b.numpy()


def assert_alike(actual, expected, operands, originals):
    assert type(actual) is type(expected)
    if isinstance(expected, (list, tuple)):
        assert len(actual) == len(expected)
        for one, other in zip(actual, expected):
            assert_alike(one, other, operands, originals)
    elif isinstance(expected, (np.ndarray, np.generic, float, complex)):
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind in "fc":
            tolerance = np.finfo(expected.dtype).resolution * 20
            np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(actual, expected)
        assert layout_of(actual, operands) == layout_of(expected, originals)
    else:
        assert repr(actual) == repr(expected)


def layout_of(array, operands):
    steps = [step for size, step in zip(array.shape, array.strides) if size > 1 and array.size]
    return steps, array.flags.writeable, [np.shares_memory(array, operand) for operand in operands]


def check(expression, operands, **options):
    """Gives what was captured, or None if NumPy refuses the operands."""
    namespace = {"np": np, "operator": operator, "put": put}
    exec(f"def program(a, b, n):\n    a, b = a.numpy(), b.numpy()\n    return ({expression}), a, b", namespace)
    capture = Capture()
    expected = outcome(namespace["program"], operands)
    with events.listening(capture.listen):
        actual = outcome(tracer.trace(namespace["program"], **{"backend": capture, **options}), operands)
    assert_alike(actual, expected, actual[1:], expected[1:])
    if isinstance(expected[0], Exception):
        return None
    assert not capture.fallbacks
    return capture


ARRAYS = st.tuples(
    st.sampled_from(DTYPES),
    st.sampled_from(SHAPES),
    st.sampled_from(["dense", "transposed", "gaps"]),
    st.integers(1, 9),
)


@settings(max_examples=400, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(EXPRESSIONS), st.tuples(ARRAYS, ARRAYS, st.sampled_from(NUMBERS)))
@example("a.min() < b", ((np.complex64, (3,), "dense", 1), (np.float64, (3,), "dense", 1), 2))
@example("a ** n", ((np.int32, (0, 3), "dense", 1), (np.int32, (3,), "dense", 1), -1))
def test_results_layouts_and_errors_are_numpys(expression, operands):
    check(expression, operands)


LEFT_TO_NUMPY = {"a[0, ..., [0, 1]]", "a[a.argmax() % 2]"}


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_usual_operands_are_captured(expression):
    for dtype in (np.float32, np.int64):
        for shape in ((2, 2), (2, 2, 3), (1,)):
            capture = check(expression, [(dtype, shape, "dense", 1), (dtype, shape, "dense", 2), 2])
            if capture is not None:
                assert set(capture.breaks) == ({"numpy"} if expression in LEFT_TO_NUMPY else set())
                return
    assert expression == "a[b]", "NumPy refuses all of these operands"
