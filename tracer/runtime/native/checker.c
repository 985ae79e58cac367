/* The Checker type: validates a program once, so that running it needs no more checks of its form. */
#include "checker.h"

#include <stddef.h>

#define ANY_COUNT -1

static const struct {
    const char *name;
    int operands;
} forms[END] = {
    [ARGUMENT] = {"argument", 1},
    [ATTRIBUTE] = {"attribute", 2},
    [NAMESPACE] = {"namespace", 1},
    [ENTRY] = {"entry", 2},
    [ELEMENT] = {"element", 2},
    [TYPE_OF] = {"type_of", 1},
    [INHERITED] = {"inherited", 2},
    [COMPUTED] = {"computed", ANY_COUNT},
    [SAME] = {"same", 2},
    [DIFFERENT] = {"different", 2},
    [EQUAL] = {"equal", 2},
    [LENGTH] = {"length", 2},
    [KEYS] = {"keys", 2},
    [TENSOR_LIKE] = {"tensor_like", 2},
    [DISTINCT] = {"distinct", ANY_COUNT},
    [UNSHARED] = {"unshared", ANY_COUNT},
    [SAME_MODES] = {"same_modes", 1},
};

static PyTypeObject CheckerType;

static int
malformed(const char *problem, PyObject *where)
{
    PyErr_Format(PyExc_ValueError, "malformed guard program: %s: %R", problem, where);
    return -1;
}

/* Copy the register numbers in `tuple[first:]`. Each must name a constant or a register that is filled by now. */
static int
read_registers(Checker *self, PyObject *tuple, Py_ssize_t first, int32_t *out)
{
    for (Py_ssize_t i = first; i < PyTuple_GET_SIZE(tuple); i++) {
        PyObject *item = PyTuple_GET_ITEM(tuple, i);
        int overflow = 1;
        long number = PyLong_Check(item) ? PyLong_AsLongAndOverflow(item, &overflow) : 0;
        if (overflow || number < -PyTuple_GET_SIZE(self->constants) || number >= self->register_count) {
            return malformed("no such register", tuple);
        }
        out[i - first] = (int32_t)number;
    }
    return 0;
}

/* The constant in a register, if it is one and has this very type. */
static PyObject *
constant(Checker *self, int32_t number, PyTypeObject *type)
{
    PyObject *value = number < 0 ? PyTuple_GET_ITEM(self->constants, ~number) : NULL;
    return value != NULL && Py_IS_TYPE(value, type) ? value : NULL;
}

static bool
read_count(Checker *self, int32_t number, int32_t *out)
{
    PyObject *value = constant(self, number, &PyLong_Type);
    int overflow = 1;
    long count = value == NULL ? 0 : PyLong_AsLongAndOverflow(value, &overflow);
    *out = (int32_t)count;
    return !overflow && count >= 0 && count <= INT32_MAX;
}

/* Whether the operands that have to be constants are of the right kind. */
static bool
read_constants(Checker *self, Step *step)
{
    switch (step->op) {
    case ARGUMENT:
        return read_count(self, step->a, &step->number);
    case LENGTH:
        return read_count(self, step->b, &step->number);
    case ATTRIBUTE:
    case INHERITED: {
        PyObject *name = constant(self, step->b, &PyUnicode_Type);
        step->number = name == NULL ? 0 : function_field(name);
        return name != NULL;
    }
    case KEYS:
        return constant(self, step->b, &PyTuple_Type) != NULL;
    case COMPUTED:
        return step->b > 0;
    case UNSHARED:
        return step->b-- > 0 && read_count(self, self->operands[step->a++], &step->number) && step->number <= step->b;
    case TENSOR_LIKE: {
        PyObject *description = constant(self, step->b, &PyTuple_Type);
        return description != NULL &&
               (self->patterns[~step->b] != NULL || (self->patterns[~step->b] = new_pattern(description)) != NULL);
    }
    default:
        return true;
    }
}

/* `used` counts the entries of `operands` that are taken. */
static int
read_step(Checker *self, PyObject *record, Step *step, int32_t *used)
{
    PyObject *name = PyTuple_GET_ITEM(record, 0);
    Op op = 0;
    while (op < END && PyUnicode_CompareWithASCIIString(name, forms[op].name) != 0) {
        op++;
    }
    int32_t count = (int32_t)PyTuple_GET_SIZE(record) - 1, *operands = self->operands + *used;
    if (op == END || (forms[op].operands != ANY_COUNT && forms[op].operands != count)) {
        return malformed("no such step", record);
    }
    if (read_registers(self, record, 1, operands) < 0) {
        return -1;
    }
    if (forms[op].operands == ANY_COUNT) {
        *step = (Step){op, *used, count};
        *used += count;
    }
    else {
        *step = (Step){op, operands[0], operands[count - 1]};
    }
    if (!read_constants(self, step)) {
        return PyErr_Occurred() ? -1 : malformed("a constant of the wrong kind", record);
    }
    self->register_count += op < SAME;
    return 0;
}

static int
read_program(Checker *self, PyObject *steps, PyObject *gathered)
{
    Py_ssize_t step_count = PyTuple_GET_SIZE(steps), constant_count = PyTuple_GET_SIZE(self->constants);
    Py_ssize_t room = PyTuple_GET_SIZE(gathered) + 2;
    for (Py_ssize_t i = 0; i < step_count; i++) {
        PyObject *record = PyTuple_GET_ITEM(steps, i);
        if (!PyTuple_Check(record) || PyTuple_GET_SIZE(record) == 0 || !PyUnicode_Check(PyTuple_GET_ITEM(record, 0))) {
            return malformed("a step must be a tuple that starts with a name", record);
        }
        room += PyTuple_GET_SIZE(record);
    }
    if (room > INT32_MAX || constant_count > INT32_MAX) {
        PyErr_SetString(PyExc_OverflowError, "the guard program is too long");
        return -1;
    }
    self->steps = PyMem_Calloc(step_count + 1, sizeof(Step));
    self->operands = PyMem_Calloc(room, sizeof(int32_t));
    self->patterns = PyMem_Calloc(constant_count, sizeof(TensorPattern *));
    if (self->steps == NULL || self->operands == NULL || self->patterns == NULL) {
        PyErr_NoMemory();
        return -1;
    }
    int32_t used = 0;
    for (Py_ssize_t i = 0; i < step_count; i++) {
        if (read_step(self, PyTuple_GET_ITEM(steps, i), self->steps + i, &used) < 0) {
            return -1;
        }
    }
    self->steps[step_count].op = END;
    self->gathered_start = used;
    self->gathered_count = (int32_t)PyTuple_GET_SIZE(gathered);
    return read_registers(self, gathered, 0, self->operands + used);
}

static bool
are_values(PyObject *values)
{
    return PyList_Check(values) || PyTuple_Check(values) || wrong_type("the values", "a list or a tuple", values);
}

static PyObject *
checker_call(PyObject *self, PyObject *const *args, size_t count, PyObject *keywords)
{
    if (keywords != NULL && PyTuple_GET_SIZE(keywords) > 0) {
        return PyErr_Format(PyExc_TypeError, "a Checker takes no keyword arguments");
    }
    if (!takes("Checker", PyVectorcall_NARGS(count), 1) || !are_values(args[0])) {
        return NULL;
    }
    return run_checker((Checker *)self, args[0]);
}

static PyObject *
checker_new(PyTypeObject *type, PyObject *args, PyObject *kwargs)
{
    static char *positional[] = {"", "", "", "", NULL};
    PyObject *steps, *constants, *gathered, *missing;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "O!O!O!O:Checker", positional, &PyTuple_Type, &steps,
                                     &PyTuple_Type, &constants, &PyTuple_Type, &gathered, &missing)) {
        return NULL;
    }
    Checker *self = (Checker *)type->tp_alloc(type, 0);
    if (self == NULL) {
        return NULL;
    }
    self->call = checker_call;
    self->constants = Py_NewRef(constants);
    self->missing = Py_NewRef(missing);
    if (read_program(self, steps, gathered) < 0 || fuse_steps(self) < 0) {
        Py_CLEAR(self);
    }
    return (PyObject *)self;
}

/* Like a tuple, a checker never changes what it refers to. So a cycle through it is broken elsewhere: no tp_clear. */
static int
checker_traverse(Checker *self, visitproc visit, void *arg)
{
    Py_VISIT(self->constants);
    Py_VISIT(self->missing);
    return 0;
}

static void
checker_dealloc(Checker *self)
{
    PyObject_GC_UnTrack(self);
    for (Py_ssize_t i = 0; self->patterns != NULL && i < PyTuple_GET_SIZE(self->constants); i++) {
        PyMem_Free(self->patterns[i]);
    }
    PyMem_Free(self->patterns);
    PyMem_Free(self->operands);
    PyMem_Free(self->steps);
    Py_DECREF(self->constants);
    Py_DECREF(self->missing);
    Py_TYPE(self)->tp_free(self);
}

static PyTypeObject CheckerType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "tracer._native.Checker",
    .tp_doc = PyDoc_STR("Checks a segment's guards and gathers its inputs, in one pass."),
    .tp_basicsize = sizeof(Checker),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(Checker, call),
    .tp_call = PyVectorcall_Call,
    .tp_new = checker_new,
    .tp_traverse = (traverseproc)checker_traverse,
    .tp_dealloc = (destructor)checker_dealloc,
};

int
find_match(PyObject *candidates, PyObject *values, PyObject **match, PyObject **gathered)
{
    if (!PyList_Check(candidates)) {
        wrong_type("the candidates", "a list", candidates);
        return -1;
    }
    /* Another thread may change the list whenever a step runs Python code. */
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(candidates); i++) {
        PyObject *candidate = PyList_GET_ITEM(candidates, i);
        if (!PyTuple_Check(candidate) || PyTuple_GET_SIZE(candidate) == 0 ||
            !Py_IS_TYPE(PyTuple_GET_ITEM(candidate, 0), &CheckerType)) {
            PyErr_Format(PyExc_TypeError, "candidate %zd must be a tuple that starts with a Checker", i);
            return -1;
        }
        Py_INCREF(candidate);
        PyObject *result = run_checker((Checker *)PyTuple_GET_ITEM(candidate, 0), values);
        if (result != NULL && result != Py_None) {
            *match = candidate;
            *gathered = result;
            return 1;
        }
        Py_DECREF(candidate);
        if (result == NULL) {
            return -1;
        }
        Py_DECREF(result);
    }
    return 0;
}

static PyObject *
first_match(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (!takes("first_match", count, 2) || !are_values(args[1])) {
        return NULL;
    }
    PyObject *match, *gathered;
    int found = find_match(args[0], args[1], &match, &gathered);
    return found < 0 ? NULL : found ? Py_BuildValue("NN", match, gathered) : Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    FASTCALL(first_match, "The first candidate whose checker accepts the values, and what it gathered; or None."),
    {NULL},
};

int
add_checker(PyObject *module)
{
    if (prepare_values() < 0 || PyModule_AddType(module, &CheckerType) < 0) {
        return -1;
    }
    return PyModule_AddFunctions(module, functions);
}
