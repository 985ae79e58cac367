/* What the files of the extension module `tracer._native` offer to one another. */
#ifndef TRACER_MODULE_H
#define TRACER_MODULE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>

#if PY_VERSION_HEX < 0x030B0000 || PY_VERSION_HEX >= 0x030F0000
#error "tensor-tracer needs CPython 3.11, 3.12, 3.13 or 3.14"
#endif
#ifdef Py_GIL_DISABLED
#error "tensor-tracer needs a CPython with the GIL; the free-threaded build is not supported"
#endif

#define FASTCALL(name, doc) {#name, (PyCFunction)(void (*)(void))name, METH_FASTCALL, PyDoc_STR(doc)}

/* Each adds its functions and types to the module. They give -1 with an exception set on failure. */
int add_objects(PyObject *module);

static inline bool
takes(const char *function, Py_ssize_t given, Py_ssize_t wanted)
{
    if (given != wanted) {
        PyErr_Format(PyExc_TypeError, "%s() takes %zd arguments, not %zd", function, wanted, given);
    }
    return given == wanted;
}

static inline PyObject *
wrong_type(const char *what, const char *wanted, PyObject *found)
{
    return PyErr_Format(PyExc_TypeError, "%s must be %s, not %.100s", what, wanted, Py_TYPE(found)->tp_name);
}

#endif
