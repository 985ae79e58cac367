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
int add_hook(PyObject *module);
int add_checker(PyObject *module);
int add_torch(PyObject *module);
int add_loop(PyObject *module);

/* objects.c: a new reference to an object's own dict, or NULL with AttributeError set if it has none. */
PyObject *own_dict(PyObject *object);

/* hook.c: make `callback` this thread's, and give the one that it replaces. NULL is off. Ownership moves both ways. */
PyObject *swap_callback(PyObject *callback);
/* Make a call, given as a function, its arguments and its keyword arguments, with this callback. */
PyObject *call_with_callback(PyObject *callback, PyObject *const *call);
bool other_hook_is_installed(void);
/* Whether a debugger or a coverage tool may be waiting for this thread's lines. */
bool lines_are_watched(void);

/* checker.c: 1 and new references to the first candidate that accepts the values and to what it gathered; 0; or -1. */
int find_match(PyObject *candidates, PyObject *values, PyObject **candidate, PyObject **gathered);

/* frames.c */
struct _PyInterpreterFrame;
PyObject *fresh_function(struct _PyInterpreterFrame *frame);
PyObject *parameter_values(struct _PyInterpreterFrame *frame);
void discard_frame(PyThreadState *thread, struct _PyInterpreterFrame *frame);

/* stack.c: how much room is left for C calls on this thread. */
typedef enum { STACK_AMPLE, STACK_LOW, STACK_SPENT } StackRoom;
StackRoom stack_room(PyThreadState *thread);

/* How many more frames the thread may enter before a RecursionError. */
static inline int *
frames_left(PyThreadState *thread)
{
#if PY_VERSION_HEX >= 0x030C0000
    return &thread->py_recursion_remaining;
#else
    return &thread->recursion_remaining;
#endif
}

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
