/* The frame hook (PEP 523). The interpreter has one evaluator for all threads; the callback is each thread's own.
 * The GIL protects the shared state. */
#include "module.h"

#include <pthread.h>

#define MAX_DISPLACED 8

static PyObject *run_frame, *run_unhooked;

#if PY_VERSION_HEX >= 0x030C0000
enum { DEBUGGER_TOOL, COVERAGE_TOOL };
static PyObject *monitoring_tool; /* sys.monitoring.get_tool */
#endif

static _Thread_local PyObject *thread_callback;
static _Thread_local struct _PyInterpreterFrame *thread_passed_on; /* The frame that we passed to another hook. */
static _Thread_local int thread_pauses;

static int hooked_threads;
static int pauses; /* Frames that run with our evaluator taken out, since their thread is short of C stack. */

/* The evaluators that ours replaced. There are several when another hook was put over ours, and ours over that. */
static _PyFrameEvalFunction displaced[MAX_DISPLACED];
static int displaced_count;
/* The evaluator through which frames last reached ours. If it is another hook, that one will put ours back. */
static _PyFrameEvalFunction entrance;

static PyObject *evaluate_frame(PyThreadState *thread, struct _PyInterpreterFrame *frame, int throwing);

static _PyFrameEvalFunction
next_evaluator(void)
{
    return displaced_count > 0 ? displaced[displaced_count - 1] : _PyEval_EvalFrameDefault;
}

/* Install our evaluator if it is needed, and take it out if not. Under another hook it has to stay where it is. */
static void
update_evaluator(void)
{
    PyInterpreterState *interpreter = PyInterpreterState_Get();
    _PyFrameEvalFunction current = _PyInterpreterState_GetEvalFrameFunc(interpreter);
    bool needed = hooked_threads > 0 && pauses == 0;
    if (current == _PyEval_EvalFrameDefault || current == evaluate_frame) {
        entrance = NULL;
    }
    if (needed && current != evaluate_frame && current != entrance) {
        if (current == _PyEval_EvalFrameDefault) {
            displaced_count = 0;
        }
        else if (displaced_count < MAX_DISPLACED) {
            displaced[displaced_count++] = current;
        }
        else {
            displaced[MAX_DISPLACED - 1] = current;
        }
        _PyInterpreterState_SetEvalFrameFunc(interpreter, evaluate_frame);
    }
    else if (!needed && current == evaluate_frame) {
        _PyInterpreterState_SetEvalFrameFunc(interpreter, next_evaluator());
        displaced_count -= displaced_count > 0;
    }
}

PyObject *
swap_callback(PyObject *callback)
{
    PyObject **slot = &thread_callback, *previous = *slot;
    *slot = callback;
    if ((callback == NULL) != (previous == NULL)) {
        hooked_threads += callback != NULL ? 1 : -1;
        update_evaluator();
    }
    return previous;
}

/* Only the thread that forked lives on. The next frame takes the evaluator out if that thread doesn't need it. */
static void
forget_other_threads(void)
{
    hooked_threads = thread_callback != NULL;
    pauses = thread_pauses;
}

static PyObject *
pass_on(_PyFrameEvalFunction next, PyThreadState *thread, struct _PyInterpreterFrame *frame, int throwing)
{
    if (next == _PyEval_EvalFrameDefault) {
        return next(thread, frame, throwing);
    }
    struct _PyInterpreterFrame *outer = thread_passed_on;
    thread_passed_on = frame;
    PyObject *result = next(thread, frame, throwing);
    thread_passed_on = outer;
    return result;
}

/* With no evaluator installed, Python calls Python without C stack, and may recurse as deeply as it could before. */
static PyObject *
run_paused(PyThreadState *thread, struct _PyInterpreterFrame *frame, int throwing)
{
    _PyFrameEvalFunction next = next_evaluator();
    pauses++, thread_pauses++;
    update_evaluator();
    PyObject *result = pass_on(next, thread, frame, throwing);
    pauses--, thread_pauses--;
    update_evaluator();
    return result;
}

static PyObject *
offer(PyObject *function, PyThreadState *thread, struct _PyInterpreterFrame *frame)
{
    _PyFrameEvalFunction next = next_evaluator();
    PyObject *callback = swap_callback(NULL);
    PyObject *args[] = {NULL, function, parameter_values(frame)};
    PyObject *result = NULL;
    if (args[2] != NULL) {
        result = PyObject_Vectorcall(callback, args + 1, 2 | PY_VECTORCALL_ARGUMENTS_OFFSET, NULL);
        Py_DECREF(args[2]);
    }
    if (result == run_frame) {
        Py_DECREF(result);
        Py_XDECREF(swap_callback(callback));
        return pass_on(next, thread, frame, 0);
    }
    if (result == run_unhooked) {
        Py_DECREF(result);
        result = pass_on(next, thread, frame, 0);
    }
    else {
        discard_frame(thread, frame);
    }
    Py_XDECREF(swap_callback(callback));
    return result;
}

static PyObject *
evaluate_frame(PyThreadState *thread, struct _PyInterpreterFrame *frame, int throwing)
{
    if (displaced_count > 0 && frame == thread_passed_on) {
        /* The hook under ours had once displaced ours, and hands the frame back. */
        return _PyEval_EvalFrameDefault(thread, frame, throwing);
    }
    entrance = _PyInterpreterState_GetEvalFrameFunc(thread->interp);
    if (stack_room(thread) != STACK_AMPLE) {
        return run_paused(thread, frame, throwing);
    }
    PyObject *function = thread_callback == NULL || throwing ? NULL : fresh_function(frame);
    if (function != NULL) {
        return offer(function, thread, frame);
    }
    _PyFrameEvalFunction next = next_evaluator();
    if (hooked_threads == 0) {
        update_evaluator();
    }
    return pass_on(next, thread, frame, throwing);
}

bool
other_hook_is_installed(void)
{
    _PyFrameEvalFunction current = _PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Get());
    return current == evaluate_frame ? displaced_count > 0 : current != _PyEval_EvalFrameDefault;
}

bool
lines_are_watched(void)
{
    bool watched = PyThreadState_Get()->c_tracefunc != NULL;
#if PY_VERSION_HEX >= 0x030C0000
    for (long tool = DEBUGGER_TOOL; !watched && tool <= COVERAGE_TOOL; tool++) {
        PyObject *number = PyLong_FromLong(tool), *name = PyObject_CallOneArg(monitoring_tool, number);
        watched = name != NULL && name != Py_None;
        Py_DECREF(number);
        Py_XDECREF(name);
        PyErr_Clear();
    }
#endif
    return watched;
}

PyObject *
call_with_callback(PyObject *callback, PyObject *const *call)
{
    if (!PyTuple_Check(call[1])) {
        return wrong_type("the arguments", "a tuple", call[1]);
    }
    if (call[2] != Py_None && !PyDict_Check(call[2])) {
        return wrong_type("the keyword arguments", "a dict or None", call[2]);
    }
    if (stack_room(PyThreadState_Get()) == STACK_SPENT) {
        PyErr_SetString(PyExc_RecursionError, "maximum recursion depth exceeded: traced calls have filled the C stack");
        return NULL;
    }
    PyObject *outer = swap_callback(Py_XNewRef(callback));
    PyObject *result = PyObject_Call(call[0], call[1], call[2] == Py_None ? NULL : call[2]);
    Py_XDECREF(swap_callback(outer));
    return result;
}

static PyObject *
call_hooked(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (!takes("call_hooked", count, 4)) {
        return NULL;
    }
    if (!PyCallable_Check(args[0])) {
        return wrong_type("the callback", "callable", args[0]);
    }
    return call_with_callback(args[0], args + 1);
}

static PyObject *
call_unhooked(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    return takes("call_unhooked", count, 3) ? call_with_callback(NULL, args) : NULL;
}

static PyMethodDef functions[] = {
    FASTCALL(call_hooked, "Call a function, and offer each fresh frame on this thread to a callback."),
    FASTCALL(call_unhooked, "Call a function with the hook off on this thread."),
    {NULL},
};

static int
add_answer(PyObject *module, const char *name, PyObject **answer)
{
    *answer = PyObject_CallNoArgs((PyObject *)&PyBaseObject_Type);
    return PyModule_AddObjectRef(module, name, *answer);
}

int
add_hook(PyObject *module)
{
    if (pthread_atfork(NULL, NULL, forget_other_threads) != 0) {
        PyErr_NoMemory();
        return -1;
    }
#if PY_VERSION_HEX >= 0x030C0000
    PyObject *monitoring = PySys_GetObject("monitoring");
    if ((monitoring_tool = PyObject_GetAttrString(monitoring == NULL ? Py_None : monitoring, "get_tool")) == NULL) {
        return -1;
    }
#endif
    if (add_answer(module, "RUN_FRAME", &run_frame) < 0 || add_answer(module, "RUN_UNHOOKED", &run_unhooked) < 0) {
        return -1;
    }
    return PyModule_AddFunctions(module, functions);
}
