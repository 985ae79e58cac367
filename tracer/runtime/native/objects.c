/* Corners of CPython's object model that Python code can't reach. */
#include "module.h"

#include <frameobject.h>

static PyObject *
swap_handled(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (!takes("swap_handled", count, 1)) {
        return NULL;
    }
    if (args[0] != Py_None && !PyExceptionInstance_Check(args[0])) {
        return wrong_type("the handled exception", "an exception or None", args[0]);
    }
    /* PyErr_GetHandledException would look through an empty entry to those of the callers. */
    _PyErr_StackItem *entry = PyThreadState_Get()->exc_info;
    PyObject *previous = entry->exc_value;
    entry->exc_value = args[0] == Py_None ? NULL : Py_NewRef(args[0]);
    return previous == NULL ? Py_NewRef(Py_None) : previous;
}

static PyObject *
new_frame(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (!takes("new_frame", count, 2)) {
        return NULL;
    }
    if (!PyCode_Check(args[0])) {
        return wrong_type("a frame's code", "a code object", args[0]);
    }
    if (!PyDict_Check(args[1])) {
        return wrong_type("a frame's globals", "a dict", args[1]);
    }
    return (PyObject *)PyFrame_New(PyThreadState_Get(), (PyCodeObject *)args[0], args[1], NULL);
}

static PyObject *
type_lookup(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (!takes("type_lookup", count, 3)) {
        return NULL;
    }
    if (!PyType_Check(args[0])) {
        return wrong_type("the class", "a type", args[0]);
    }
    if (!PyUnicode_Check(args[1])) {
        return wrong_type("the name", "a str", args[1]);
    }
    PyObject *found = _PyType_Lookup((PyTypeObject *)args[0], args[1]);
    return Py_NewRef(found == NULL ? args[2] : found);
}

PyObject *
own_dict(PyObject *object)
{
#if PY_VERSION_HEX >= 0x030C0000
    /* A builtin type keeps its dict elsewhere, and the generic getter would give it a second one. */
    if (PyType_Check(object)) {
        return PyType_GetDict((PyTypeObject *)object);
    }
#endif
    return PyObject_GenericGetDict(object, NULL);
}

static PyObject *
instance_dict(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (!takes("instance_dict", count, 1)) {
        return NULL;
    }
    PyObject *dict = own_dict(args[0]);
    if (dict == NULL && PyErr_ExceptionMatches(PyExc_AttributeError)) {
        PyErr_Clear();
        Py_RETURN_NONE;
    }
    return dict;
}

static PyObject *
referent_of_proxy(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (!takes("referent_of_proxy", count, 1)) {
        return NULL;
    }
    if (!PyWeakref_CheckProxy(args[0])) {
        return wrong_type("the argument", "a weak proxy", args[0]);
    }
    PyObject *referent = ((PyWeakReference *)args[0])->wr_object;
    if (referent == Py_None || Py_REFCNT(referent) == 0) {
        return PyErr_Format(PyExc_ReferenceError, "weakly-referenced object no longer exists");
    }
    return Py_NewRef(referent);
}

static PyMethodDef functions[] = {
    FASTCALL(swap_handled, "Set the exception that is being handled, and return the one that it replaces."),
    FASTCALL(new_frame, "Make a frame that has never run, for a traceback."),
    FASTCALL(type_lookup, "What a class or the first of its ancestors holds under a name, or the default."),
    FASTCALL(instance_dict, "An object's own dict, whatever its class says about `__dict__`, or None."),
    FASTCALL(referent_of_proxy, "The object behind a `weakref.proxy`."),
    {NULL},
};

int
add_objects(PyObject *module)
{
    return PyModule_AddFunctions(module, functions);
}
