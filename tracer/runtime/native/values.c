/* The steps of a guard program that deal with plain Python values. None honours an override in a subclass. */
#include "checker.h"

#include <math.h>
#include <stddef.h>

static PyTypeObject *deque_type;
static PyObject *getattribute_name;

int
prepare_values(void)
{
    PyObject *collections = PyImport_ImportModule("_collections");
    deque_type = collections == NULL ? NULL : (PyTypeObject *)PyObject_GetAttrString(collections, "deque");
    Py_XDECREF(collections);
    getattribute_name = deque_type == NULL ? NULL : PyUnicode_InternFromString("__getattribute__");
    return getattribute_name == NULL ? -1 : 0;
}

/* The attribute lookup of the nearest ancestor that is written in C. It knows nothing of `__getattr__`. */
static getattrofunc
native_lookup(PyTypeObject *type)
{
    if (type->tp_getattro == PyObject_GenericGetAttr || !PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE)) {
        return type->tp_getattro != NULL ? type->tp_getattro : PyObject_GetAttr;
    }
    for (PyTypeObject *ancestor = type; ancestor != NULL; ancestor = ancestor->tp_base) {
        PyObject *found = _PyType_Lookup(ancestor, getattribute_name);
        if (found != NULL && Py_IS_TYPE(found, &PyWrapperDescr_Type) && PyType_IsSubtype(type, PyDescr_TYPE(found)) &&
            PyDescr_NAME(found) == getattribute_name) {
            return (getattrofunc)((PyWrapperDescrObject *)found)->d_wrapped;
        }
    }
    return PyObject_GenericGetAttr;
}

/* The offset of the field in which a function keeps this attribute, or 0 if there is none. NULL there means None. */
int32_t
function_field(PyObject *name)
{
    static const struct {
        const char *name;
        int32_t offset;
    } fields[] = {
        {"__code__", offsetof(PyFunctionObject, func_code)},
        {"__globals__", offsetof(PyFunctionObject, func_globals)},
        {"__closure__", offsetof(PyFunctionObject, func_closure)},
        {"__defaults__", offsetof(PyFunctionObject, func_defaults)},
        {"__kwdefaults__", offsetof(PyFunctionObject, func_kwdefaults)},
    };
    for (size_t i = 0; i < Py_ARRAY_LENGTH(fields); i++) {
        if (PyUnicode_CompareWithASCIIString(name, fields[i].name) == 0) {
            return fields[i].offset;
        }
    }
    return 0;
}

PyObject *
native_attribute(PyObject *object, PyObject *name, PyObject *missing)
{
    PyObject *value = native_lookup(Py_TYPE(object))(object, name);
    if (value == NULL && (PyErr_ExceptionMatches(PyExc_AttributeError) ||
                          (PyCell_Check(object) && PyErr_ExceptionMatches(PyExc_ValueError)))) {
        PyErr_Clear();
        return Py_NewRef(missing);
    }
    return value;
}

PyObject *
element(PyObject *sequence, PyObject *index)
{
    if (!(PyTuple_Check(sequence) || PyList_Check(sequence)) || !PyLong_Check(index)) {
        return NULL;
    }
    Py_ssize_t position = PyLong_AsSsize_t(index), size = Py_SIZE(sequence);
    if ((position == -1 && PyErr_Occurred()) || position < -size || position >= size) {
        return NULL;
    }
    return Py_NewRef(PySequence_Fast_GET_ITEM(sequence, position < 0 ? position + size : position));
}

/* The length of any builtin container but a dict, or -1 for another object. */
Py_ssize_t
true_length(PyObject *container)
{
    if (PyTuple_Check(container) || PyList_Check(container)) {
        return Py_SIZE(container);
    }
    if (PyAnySet_Check(container)) {
        return PySet_GET_SIZE(container);
    }
    return PyObject_TypeCheck(container, deque_type) ? deque_type->tp_as_sequence->sq_length(container) : -1;
}

static bool
same_number(double found, double expected)
{
    return isnan(found) ? isnan(expected) : found == expected && !signbit(found) == !signbit(expected);
}

static PyObject *
tuple_of(getiterfunc iterate, PyObject *container)
{
    PyObject *iterator = iterate(container);
    PyObject *items = iterator == NULL ? NULL : PySequence_Tuple(iterator);
    Py_XDECREF(iterator);
    return items;
}

/* A tuple of the parts of a compound value, or None if it isn't one. A set's order counts, since it can be seen. */
static PyObject *
parts_of(PyObject *value)
{
    if (PyTuple_Check(value)) {
        return Py_NewRef(value);
    }
    if (PyList_Check(value)) {
        return PyList_AsTuple(value);
    }
    if (PySlice_Check(value) || PyRange_Check(value)) {
        return Py_BuildValue("NNN", PyObject_GetAttrString(value, "start"), PyObject_GetAttrString(value, "stop"),
                             PyObject_GetAttrString(value, "step"));
    }
    return PyAnySet_Check(value) ? tuple_of(PySet_Type.tp_iter, value) : Py_NewRef(Py_None);
}

static int
equal_items(PyObject *found, PyObject *expected)
{
    Py_ssize_t size = PyTuple_GET_SIZE(expected), i = 0;
    if (PyTuple_GET_SIZE(found) != size || Py_EnterRecursiveCall(" while checking a guard")) {
        return 0;
    }
    while (i < size && exactly_equal(PyTuple_GET_ITEM(found, i), PyTuple_GET_ITEM(expected, i))) {
        i++;
    }
    Py_LeaveRecursiveCall();
    return i == size;
}

int
exactly_equal(PyObject *found, PyObject *expected)
{
    if (found == expected || Py_TYPE(found) != Py_TYPE(expected)) {
        return found == expected;
    }
    if (PyLong_CheckExact(found) || PyUnicode_CheckExact(found)) {
        return PyObject_RichCompareBool(found, expected, Py_EQ) > 0;
    }
    if (PyFloat_Check(found)) {
        return same_number(PyFloat_AS_DOUBLE(found), PyFloat_AS_DOUBLE(expected));
    }
    if (PyComplex_Check(found)) {
        Py_complex left = ((PyComplexObject *)found)->cval, right = ((PyComplexObject *)expected)->cval;
        return same_number(left.real, right.real) && same_number(left.imag, right.imag);
    }
    if (PyCode_Check(found) &&
        PyUnicode_Compare(((PyCodeObject *)found)->co_filename, ((PyCodeObject *)expected)->co_filename) != 0) {
        return 0;
    }
    PyObject *left = parts_of(found), *right = left == NULL ? NULL : parts_of(expected);
    int equal = right != NULL && (left == Py_None || right == Py_None
                                      ? PyObject_RichCompareBool(found, expected, Py_EQ) > 0
                                      : equal_items(left, right));
    Py_XDECREF(left);
    Py_XDECREF(right);
    return equal;
}

int
has_keys(PyObject *dict, PyObject *keys)
{
    Py_ssize_t size = PyTuple_GET_SIZE(keys);
    if (!PyDict_Check(dict) || PyDict_GET_SIZE(dict) != size) {
        return 0;
    }
    if (size > 1 && PyODict_Check(dict)) {
        PyObject *found = tuple_of(PyODict_Type.tp_iter, dict);
        int equal = found != NULL && equal_items(found, keys);
        Py_XDECREF(found);
        return equal;
    }
    Py_ssize_t position = 0, matched = 0;
    PyObject *key;
    for (; matched < size && PyDict_Next(dict, &position, &key, NULL); matched++) {
        Py_INCREF(key);
        int equal = exactly_equal(key, PyTuple_GET_ITEM(keys, matched));
        Py_DECREF(key);
        if (!equal) {
            return 0;
        }
    }
    return matched == size;
}

/* Whether no two operands are the same object. Puts their addresses in a hash table that is at most a quarter full. */
int
all_distinct(PyObject *const *registers, const int32_t *operands, Py_ssize_t count)
{
    int bits = 3;
    while (((Py_ssize_t)1 << bits) < 4 * count) {
        bits++;
    }
    size_t size = (size_t)1 << bits;
    PyObject *small[64], **table = SCRATCH(small, size);
    if (table == NULL) {
        return 0;
    }
    memset(table, 0, size * sizeof(*table));
    bool distinct = true;
    for (Py_ssize_t i = 0; distinct && i < count; i++) {
        PyObject *value = registers[operands[i]];
        size_t slot = ((uint64_t)(uintptr_t)value * UINT64_C(0x9E3779B97F4A7C15)) >> (64 - bits);
        while (table[slot] != NULL && table[slot] != value) {
            slot = (slot + 1) & (size - 1);
        }
        distinct = table[slot] == NULL;
        table[slot] = value;
    }
    FREE_SCRATCH(table, small);
    return distinct;
}
