/* The driver's loop: runs one segment after another, with one native call between each two.
 *
 * This is all that a call does when its segments are cached and nothing fails. For everything else the loop calls a
 * method of its subclass, `tracer.runtime.driver.Driver`. */
#include "module.h"

#include <time.h>

#define FRAMES_TO_COMPILE 1000 /* However deep the program is, the compiler may recurse as in a fresh interpreter. */
#define FRAMES_OF_WRAPPER (PY_VERSION_HEX < 0x030C0000 ? 2 : 1) /* 3.11 counts the call of `enter` too. */

/* The first fields of `tracer.runtime.segment.Segment`, in its order. */
enum { CHECKER, BACK_UP, GRAPH, FIRST_INPUT, EPILOGUE, RAISES, NATIVE_CALL, AFTER_RETURN, AFTER_THROW, FIELD_COUNT };
/* What the epilogue of a segment with a break gives. */
enum { VALUES, CALLEE, ARGS, KWARGS, PART_COUNT };

#define EACH_NAME(DO) \
    DO(candidates) DO(run_frame) DO(call) DO(on_callback) DO(start_of) DO(resolve) DO(fall_back) DO(interrupted) \
    DO(graph_failed) DO(native_call_failed) DO(note_call) DO(note_return) DO(graph_to_run) DO(note_run) \
    DO(call_beside_other_hook)
#define DECLARE(name) PyObject *name;
static struct { EACH_NAME(DECLARE) } names;

#define ASK(loop, name, ...) \
    PyObject_VectorcallMethod(names.name, (PyObject *[]){(PyObject *)(loop), ##__VA_ARGS__}, \
                              sizeof((PyObject *[]){NULL, ##__VA_ARGS__}) / sizeof(PyObject *), NULL)

typedef struct {
    PyObject_HEAD
    PyObject *starts, *listeners;
    PyObject *run_frame, *call, *on_callback; /* Bound once, since each call passes them on. */
} Loop;

/* The state of one frame as it goes from segment to segment. It owns all that it refers to. */
typedef struct {
    Loop *loop;
    PyObject *point, *values; /* The next segment's entry point and values. `point` is NULL once the frame ends. */
    PyObject *segment, *given;
    PyObject *previous; /* The segment whose break led here, or NULL. */
    bool timed;
    double started, checked, ran;
} Run;

/* The thread's clock leaves out all time that has been claimed. Each stretch is claimed once it has been reported, and
 * so is the reporting itself, so a call or a break never counts what ran inside it a second time. */
static _Thread_local double claimed_seconds;

static double
unclaimed_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9 - claimed_seconds;
}

/* Sets the clock back to an earlier reading. */
static void
claim_since(double reading)
{
    claimed_seconds += unclaimed_clock() - reading;
}

static double
clock_of(const Run *run)
{
    return run->timed ? unclaimed_clock() : 0;
}

static inline PyObject *
field(const Run *run, int index)
{
    return PyTuple_GET_ITEM(run->segment, index);
}

static PyObject *
malformed(const char *what)
{
    return PyErr_Format(PyExc_TypeError, "%s doesn't have the form that the driver's loop needs", what);
}

/* Takes the exception that is being raised. */
static PyObject *
catch_error(void)
{
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback != NULL) {
        PyException_SetTraceback(error, traceback);
    }
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return error;
}

/* Raises an exception, which it consumes, with its context and traceback as they are. */
static PyObject *
raise_again(PyObject *error)
{
    if (!PyExceptionInstance_Check(error)) {
        Py_DECREF(error);
        return malformed("a segment's exception");
    }
    PyErr_Restore(Py_NewRef(Py_TYPE(error)), error, PyException_GetTraceback(error));
    return NULL;
}

static bool
resolve(Run *run)
{
    PyThreadState *thread = PyThreadState_Get();
    int lent = stack_room(thread) == STACK_AMPLE ? Py_MAX(FRAMES_TO_COMPILE - *frames_left(thread), 0) : 0;
    *frames_left(thread) += lent;
    PyObject *match = ASK(run->loop, resolve, run->point, run->values), *segment, *given;
    *frames_left(thread) -= lent;
    if (match != NULL && PyArg_Parse(match, "(O!O!):resolve", &PyTuple_Type, &segment, &PyTuple_Type, &given)) {
        run->segment = Py_NewRef(segment);
        run->given = Py_NewRef(given);
    }
    Py_XDECREF(match);
    if (run->timed) {
        claim_since(run->started);
    }
    return run->segment != NULL;
}

/* Fills in the segment, and what its checker has gathered. */
static bool
find_segment(Run *run)
{
    int found = 0;
    if (!lines_are_watched()) {
        PyObject *candidates = PyObject_GetAttr(run->point, names.candidates);
        found = candidates == NULL ? -1 : find_match(candidates, run->values, &run->segment, &run->given);
        Py_XDECREF(candidates);
    }
    if (found < 0 || (found == 0 && !resolve(run))) {
        return false;
    }
    return PyTuple_GET_SIZE(run->segment) >= FIELD_COUNT || malformed("a segment");
}

/* The graph's outputs. If it fails, the frame ends here, and this gives the frame's result. */
static PyObject *
run_graph(Run *run, PyObject *graph)
{
    if (graph == Py_None) {
        return PyTuple_New(0);
    }
    Py_ssize_t first = PyLong_AsSsize_t(field(run, FIRST_INPUT)), count = PyTuple_GET_SIZE(run->given) - first;
    if (first < 0 || count < 0) {
        Py_CLEAR(run->point);
        return malformed("a segment");
    }
    PyObject *const *inputs = &PyTuple_GET_ITEM(run->given, first);
    PyObject *back_up = field(run, BACK_UP), *error;
    PyObject *backup = back_up == Py_None ? Py_NewRef(Py_None) : PyObject_Vectorcall(back_up, inputs, count, NULL);
    PyObject *result = backup == NULL ? NULL : PyObject_Vectorcall(graph, inputs, count, NULL);
    if (result == NULL && (error = catch_error()) != NULL) {
        result = backup == NULL ? ASK(run->loop, interrupted, run->point, run->values, error)
                                : ASK(run->loop, graph_failed, run->point, run->values, error, run->segment,
                                      run->given, backup);
        Py_DECREF(error);
        Py_CLEAR(run->point);
    }
    Py_XDECREF(backup);
    return result;
}

/* Makes the call of a graph break, and goes on to the continuation for its result or its exception. */
static bool
cross_break(Run *run, PyObject *parts)
{
    if (!PyTuple_CheckExact(parts) || PyTuple_GET_SIZE(parts) != PART_COUNT) {
        return malformed("a break");
    }
    PyObject *const *part = &PyTuple_GET_ITEM(parts, 0), *outcome;
    if (!PyList_Check(part[VALUES]) || !PyTuple_Check(part[ARGS]) || !PyDict_Check(part[KWARGS])) {
        return malformed("a break");
    }
    if (field(run, NATIVE_CALL) == Py_None) {
        outcome = PyObject_Call(part[CALLEE], part[ARGS], PyDict_GET_SIZE(part[KWARGS]) ? part[KWARGS] : NULL);
    }
    else {
        PyObject *args[] = {run->loop->on_callback, part[VALUES], part[CALLEE], part[ARGS], part[KWARGS]};
        outcome = PyObject_Vectorcall(field(run, NATIVE_CALL), args, Py_ARRAY_LENGTH(args), NULL);
    }
    run->point = Py_NewRef(field(run, outcome == NULL ? AFTER_THROW : AFTER_RETURN));
    Py_SETREF(run->values, Py_NewRef(part[VALUES]));
    if (outcome == NULL) {
        PyObject *error = catch_error();
        outcome = ASK(run->loop, native_call_failed, error);
        Py_DECREF(error);
    }
    bool done = outcome != NULL && PyList_Append(run->values, outcome) == 0;
    Py_XDECREF(outcome);
    return done;
}

static bool
note_run(Run *run)
{
    double native = run->point == NULL ? 0 : clock_of(run) - run->ran;
    PyObject *seconds = Py_BuildValue("ddd", run->checked - run->started, run->ran - run->checked, native);
    PyObject *previous = run->previous == NULL ? Py_None : run->previous;
    PyObject *answer = seconds == NULL ? NULL : ASK(run->loop, note_run, run->segment, previous, seconds);
    Py_XDECREF(seconds);
    Py_XDECREF(answer);
    claim_since(run->started);
    return answer != NULL;
}

/* As `run_graph`, while something listens. The subclass may give another function to run as the graph, or else a
 * result for the frame. */
static PyObject *
run_observed_graph(Run *run)
{
    PyObject *answer = ASK(run->loop, graph_to_run, run->segment);
    if (answer == NULL || (answer != Py_None && !PyCallable_Check(answer))) {
        claim_since(run->started);
        Py_CLEAR(run->point);
        return answer;
    }
    claim_since(run->checked);
    PyObject *outputs = run_graph(run, answer);
    Py_DECREF(answer);
    return outputs;
}

/* Gives the frame's result if it ends in this segment. Otherwise sets the next entry point, and gives a value that the
 * caller drops. */
static PyObject *
run_segment(Run *run)
{
    run->timed = PyList_GET_SIZE(run->loop->listeners) > 0;
    run->started = clock_of(run);
    PyObject *result;
    if (!find_segment(run)) {
        PyObject *error = catch_error();
        result = ASK(run->loop, interrupted, run->point, run->values, error);
        Py_DECREF(error);
        Py_CLEAR(run->point);
        return result;
    }
    if (field(run, EPILOGUE) == Py_None) {
        result = ASK(run->loop, fall_back, run->point, run->values, run->segment);
        Py_CLEAR(run->point);
        return result;
    }
    run->checked = clock_of(run);
    PyObject *outputs = run->timed ? run_observed_graph(run) : run_graph(run, field(run, GRAPH));
    if (outputs == NULL || run->point == NULL) {
        return outputs;
    }

    Py_CLEAR(run->point);
    PyObject *args[] = {run->given, outputs, run->loop->call};
    result = PyObject_Vectorcall(field(run, EPILOGUE), args, Py_ARRAY_LENGTH(args), NULL);
    /* What the segment has dropped dies now: after the effects that came before, and ahead of the next native call. */
    if (result != NULL && PyList_SetSlice(run->values, 0, PY_SSIZE_T_MAX, NULL) < 0) {
        Py_CLEAR(result);
    }
    Py_CLEAR(run->given);
    Py_DECREF(outputs);
    run->ran = clock_of(run);

    bool breaks = field(run, AFTER_RETURN) != Py_None;
    if (result != NULL && ((breaks && !cross_break(run, result)) || (run->timed && !note_run(run)))) {
        Py_CLEAR(result);
    }
    return result != NULL && field(run, RAISES) == Py_True ? raise_again(result) : result;
}

static PyObject *
start_of(Loop *self, PyObject *code)
{
    PyObject *address = PyLong_FromVoidPtr(code);
    PyObject *point = address == NULL ? NULL : Py_XNewRef(PyDict_GetItemWithError(self->starts, address));
    Py_XDECREF(address);
    return point != NULL || PyErr_Occurred() ? point : ASK(self, start_of, code);
}

static bool
is_ready(Loop *self)
{
    return self->starts != NULL || malformed("a Loop that was never initialised");
}

/* Takes over the reference to `point`, which is NULL after an error. */
static PyObject *
run_segments(Loop *self, PyObject *point, PyObject *values)
{
    Run run = {self, point, Py_NewRef(values)};
    PyObject *result = NULL;
    while (run.point != NULL) {
        result = run_segment(&run);
        Py_XSETREF(run.previous, run.segment);
        run.segment = NULL;
        Py_CLEAR(run.given);
        if (result == NULL) {
            Py_CLEAR(run.point);
        }
        else if (run.point != NULL) {
            Py_CLEAR(result);
        }
    }
    Py_XDECREF(run.previous);
    Py_DECREF(run.values);
    return result;
}

static PyObject *
run_frame(Loop *self, PyObject *const *args, Py_ssize_t count)
{
    if (!takes("run_frame", count, 2) || !is_ready(self)) {
        return NULL;
    }
    if (!PyFunction_Check(args[0]) || !PyList_Check(args[1])) {
        return malformed("a frame");
    }
    if (PyList_Append(args[1], args[0]) < 0) {
        return NULL;
    }
    return run_segments(self, start_of(self, PyFunction_GET_CODE(args[0])), args[1]);
}

static PyObject *
run_from(Loop *self, PyObject *const *args, Py_ssize_t count)
{
    if (!takes("run_from", count, 2) || !is_ready(self)) {
        return NULL;
    }
    return PyList_Check(args[1]) ? run_segments(self, Py_NewRef(args[0]), args[1]) : malformed("a frame");
}

/* Makes a call with the hook on. `call` is a function, its arguments and its keyword arguments. */
static PyObject *
call_traced(Loop *self, PyObject *const *call)
{
    if (other_hook_is_installed()) {
        return ASK(self, call_beside_other_hook, self->run_frame, call[0], call[1], call[2]);
    }
    return call_with_callback(self->run_frame, call);
}

/* As `call_traced`, while something listens. If `note_call` gives True, the call is plain and isn't reported. */
static PyObject *
call_observed(Loop *self, PyObject *const *call)
{
    double started = unclaimed_clock();
    PyObject *answer = ASK(self, note_call, call[1], call[2]);
    if (answer == NULL) {
        return NULL;
    }
    bool is_plain = answer == Py_True;
    Py_DECREF(answer);
    claim_since(started);
    if (is_plain) {
        return call_with_callback(NULL, call);
    }
    PyObject *result = call_traced(self, call), *error = result == NULL ? catch_error() : NULL;
    PyObject *seconds = PyFloat_FromDouble(unclaimed_clock() - started);
    answer = seconds == NULL ? NULL : ASK(self, note_return, result == NULL ? error : result, seconds);
    Py_XDECREF(seconds);
    claim_since(started);
    if (answer == NULL) {
        Py_XDECREF(result);
        Py_XDECREF(error);
        return NULL;
    }
    Py_DECREF(answer);
    return result == NULL ? raise_again(error) : result;
}

static PyObject *
enter(Loop *self, PyObject *const *args, Py_ssize_t count)
{
    if (!takes("enter", count, 3) || !is_ready(self)) {
        return NULL;
    }
    /* The wrapper's frames don't count, so that a traced function can call itself as deeply as a plain one. */
    int *left = frames_left(PyThreadState_Get());
    *left += FRAMES_OF_WRAPPER;
    PyObject *result = PyList_GET_SIZE(self->listeners) > 0 ? call_observed(self, args) : call_traced(self, args);
    *left -= FRAMES_OF_WRAPPER;
    return result;
}

static PyObject *
call(Loop *self, PyObject *args)
{
    if (!is_ready(self)) {
        return NULL;
    }
    if (PyTuple_GET_SIZE(args) == 0) {
        return PyErr_Format(PyExc_TypeError, "call() takes a function and its arguments");
    }
    PyObject *rest = PyTuple_GetSlice(args, 1, PY_SSIZE_T_MAX);
    PyObject *result =
        rest == NULL ? NULL : call_traced(self, (PyObject *[]){PyTuple_GET_ITEM(args, 0), rest, Py_None});
    Py_XDECREF(rest);
    return result;
}

static int
loop_clear(Loop *self)
{
    Py_CLEAR(self->starts);
    Py_CLEAR(self->listeners);
    Py_CLEAR(self->run_frame);
    Py_CLEAR(self->call);
    Py_CLEAR(self->on_callback);
    return 0;
}

static int
loop_init(Loop *self, PyObject *args, PyObject *kwargs)
{
    static char *positional[] = {"", "", NULL};
    PyObject *starts, *listeners, *object = (PyObject *)self;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "O!O!:Loop", positional, &PyDict_Type, &starts, &PyList_Type,
                                     &listeners)) {
        return -1;
    }
    if (self->starts != NULL) {
        PyErr_SetString(PyExc_TypeError, "a Loop is initialised only once");
        return -1;
    }
    if ((self->run_frame = PyObject_GetAttr(object, names.run_frame)) == NULL ||
        (self->call = PyObject_GetAttr(object, names.call)) == NULL ||
        (self->on_callback = PyObject_GetAttr(object, names.on_callback)) == NULL) {
        loop_clear(self);
        return -1;
    }
    self->listeners = Py_NewRef(listeners);
    self->starts = Py_NewRef(starts);
    return 0;
}

static int
loop_traverse(Loop *self, visitproc visit, void *arg)
{
    Py_VISIT(self->starts);
    Py_VISIT(self->listeners);
    Py_VISIT(self->run_frame);
    Py_VISIT(self->call);
    Py_VISIT(self->on_callback);
    return 0;
}

static void
loop_dealloc(Loop *self)
{
    PyObject_GC_UnTrack(self);
    loop_clear(self);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    FASTCALL(enter, "Call a traced function from outside the tracer."),
    FASTCALL(run_frame, "The hook's callback: run a frame as segments."),
    FASTCALL(run_from, "Run the frames that wait at an entry point."),
    {"call", (PyCFunction)call, METH_VARARGS, PyDoc_STR("Call a function under the tracer, as generators do.")},
    {NULL},
};

static PyTypeObject LoopType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "tracer._native.Loop",
    .tp_doc = PyDoc_STR("Runs cached segments, and leaves all else to the methods of a subclass."),
    .tp_basicsize = sizeof(Loop),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)loop_init,
    .tp_traverse = (traverseproc)loop_traverse,
    .tp_clear = (inquiry)loop_clear,
    .tp_dealloc = (destructor)loop_dealloc,
    .tp_methods = methods,
};

int
add_loop(PyObject *module)
{
#define INTERN(name) if ((names.name = PyUnicode_InternFromString(#name)) == NULL) return -1;
    EACH_NAME(INTERN)
    return PyModule_AddType(module, &LoopType);
}
