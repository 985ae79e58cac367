/* All that the hook knows about the layout of CPython's frames, which changes with each version. */
#define Py_BUILD_CORE_MODULE
#include "module.h"

#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#include <internal/pycore_stackref.h>
#define BORROW(slot) (PyStackRef_IsNull(slot) ? NULL : PyStackRef_AsPyObjectBorrow(slot))
#else
#include <internal/pycore_frame.h>
#define BORROW(slot) ((PyObject *)(slot))
#endif

#if PY_VERSION_HEX >= 0x030D0000
#include <internal/pycore_ceval.h>
#define CODE(frame) _PyFrame_GetCode(frame)
#else
#define CODE(frame) ((frame)->f_code)
#endif

#if PY_VERSION_HEX >= 0x030C0000
#define FUNCTION(frame) BORROW((frame)->f_funcobj)
#else
#define FUNCTION(frame) BORROW((frame)->f_func)
#endif

#define SUSPENDS (CO_GENERATOR | CO_COROUTINE | CO_ITERABLE_COROUTINE | CO_ASYNC_GENERATOR)

/* The function, borrowed, if this frame starts a call of a plain function; else NULL.
 * Only the frames of generators and coroutines are ever resumed. `exec` and class bodies have a dict of locals. */
PyObject *
fresh_function(_PyInterpreterFrame *frame)
{
    if (frame->owner != FRAME_OWNED_BY_THREAD || frame->f_locals != NULL || frame->frame_obj != NULL) {
        return NULL;
    }
    return (CODE(frame)->co_flags & (SUSPENDS | CO_OPTIMIZED)) == CO_OPTIMIZED ? FUNCTION(frame) : NULL;
}

/* A new list of the arguments of a fresh frame. None of them has been wrapped in a cell yet. */
PyObject *
parameter_values(_PyInterpreterFrame *frame)
{
    PyCodeObject *code = CODE(frame);
    int count = code->co_argcount + code->co_kwonlyargcount + ((code->co_flags & CO_VARARGS) != 0) +
                ((code->co_flags & CO_VARKEYWORDS) != 0);
    PyObject *values = PyList_New(count);
    for (int i = 0; values != NULL && i < count; i++) {
        PyObject *value = BORROW(frame->localsplus[i]);
        if (value == NULL) {
            Py_DECREF(values);
            return PyErr_Format(PyExc_SystemError, "parameter %d of %U has no value", i, code->co_qualname);
        }
        PyList_SET_ITEM(values, i, Py_NewRef(value));
    }
    return values;
}

/* Do for a fresh frame that won't be run what the evaluator does for one that has returned. */
void
discard_frame(PyThreadState *thread, _PyInterpreterFrame *frame)
{
#if PY_VERSION_HEX >= 0x030D0000
    _PyEval_FrameClearAndPop(thread, frame);
#elif PY_VERSION_HEX >= 0x030C0000
    /* 3.12 leaves this to the evaluator, but exports no function for it. */
    for (int i = 0; i < frame->stacktop; i++) {
        Py_CLEAR(frame->localsplus[i]);
    }
    Py_DECREF(frame->f_funcobj);
    Py_DECREF(frame->f_code);

    _PyStackChunk *chunk = thread->datastack_chunk;
    if ((PyObject **)frame != chunk->data) {
        thread->datastack_top = (PyObject **)frame;
        return;
    }
    /* The frame opened this chunk. The first chunk never starts with a frame, so there is one before it. */
    _PyStackChunk *previous = chunk->previous;
    thread->datastack_chunk = previous;
    thread->datastack_top = previous->data + previous->top;
    thread->datastack_limit = (PyObject **)((char *)previous + previous->size);
    PyObjectArenaAllocator arenas;
    PyObject_GetArenaAllocator(&arenas);
    arenas.free(arenas.ctx, chunk, chunk->size);
#else
    /* In 3.11 the caller does it. */
#endif
}
