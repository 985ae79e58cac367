/* Runs a guard program. Registers own their values, since any step that runs Python code may drop the originals. */
#define Py_BUILD_CORE_MODULE
#include "checker.h"

#include "dicts.h"

/* Call the function in `operands[0]` on the other operands. Gives NULL if it fails, or if a source is missing. */
static PyObject *
compute(PyObject *const *registers, const int32_t *operands, Py_ssize_t count, PyObject *missing)
{
    PyObject *small[8], **call = SCRATCH(small, count), *result = NULL;
    if (call == NULL) {
        return NULL;
    }
    bool absent = false, tensors = false;
    call[0] = registers[operands[0]];
    for (Py_ssize_t i = 1; i < count; i++) {
        call[i] = registers[operands[i]];
        absent |= call[i] == missing && operands[i] >= 0;
        tensors |= is_tensor(call[i]);
    }
    if (!absent) {
        result = tensors ? call_on_tensors(call[0], call + 1, count - 1)
                         : PyObject_Vectorcall(call[0], call + 1, count - 1, NULL);
    }
    FREE_SCRATCH(call, small);
    return result;
}

static inline Py_ssize_t
length_of(PyObject *container)
{
    return PyDict_Check(container) ? PyDict_GET_SIZE(container) : true_length(container);
}

static inline bool
entry_holds(const Step *step, PyObject *found, PyObject *const *registers)
{
    PyObject *expected = registers[step->expected];
    if (step->op == ENTRY_IS) {
        return found == expected;
    }
    return (PyObject *)Py_TYPE(found) == expected && length_of(found) == step->number;
}

/* Run this fused step, and as many of the next as read the same dict. Gives the last one run, or NULL if it fails. */
static Py_NO_INLINE const Step *
check_entries(const Step *step, PyObject *const *registers, PyObject *missing)
{
    NameTable table;
    PyObject *dict = registers[step->a], *found;
    if (open_table(dict, &table)) {
        for (; find_name(&table, registers[step->b], &found); step++) {
            if (!entry_holds(step, found == NULL ? missing : found, registers)) {
                return NULL;
            }
            if (step[1].op < ENTRY_IS || step[1].a != step->a) {
                return step;
            }
        }
    }
    found = dict_entry(dict, registers[step->b], missing);
    return found != NULL && entry_holds(step, found, registers) ? step : NULL;
}

/* Run until a step fails or none is left, and say whether all passed. `*end` is then the first empty register. */
static bool
run_steps(Checker *checker, PyObject *values, PyObject **registers, PyObject ***end)
{
    /* A jump at the end of each case lets the processor predict a step from the one before it. */
    static const void *const cases[] = {
        [ARGUMENT] = &&argument, [ATTRIBUTE] = &&attribute, [NAMESPACE] = &&namespace, [ENTRY] = &&entry,
        [ELEMENT] = &&element, [TYPE_OF] = &&type_of, [INHERITED] = &&inherited, [COMPUTED] = &&computed,
        [SAME] = &&same, [DIFFERENT] = &&different, [EQUAL] = &&equal, [LENGTH] = &&length, [KEYS] = &&keys,
        [TENSOR_LIKE] = &&tensor_like, [DISTINCT] = &&distinct, [UNSHARED] = &&unshared, [SAME_MODES] = &&same_modes,
        [END] = &&stop, [TYPE_IS] = &&type_is, [INHERITED_IS] = &&inherited_is,
        [ENTRY_IS] = &&entry_checks, [ENTRY_SIZED] = &&entry_checks,
    };
    PyObject *missing = checker->missing, **next = registers, *found;
    const Step *step = checker->steps, *last;

#define A registers[step->a]
#define B registers[step->b]
#define OPERANDS registers, checker->operands + step->a, step->b
#define REQUIRE(condition) if (__builtin_expect(!(condition), 0)) goto stop
#define CHECK(condition) REQUIRE(condition); goto *cases[(++step)->op]
#define GIVE(value) REQUIRE((*next = (value)) != NULL); next++; goto *cases[(++step)->op]

    goto *cases[step->op];

argument:
    REQUIRE(step->number < PySequence_Fast_GET_SIZE(values));
    GIVE(Py_NewRef(PySequence_Fast_GET_ITEM(values, step->number)));
attribute:
    if (step->number != 0 && PyFunction_Check(A)) {
        found = *(PyObject **)((char *)A + step->number);
        GIVE(Py_NewRef(found == NULL ? Py_None : found));
    }
    REQUIRE(A != missing);
    GIVE(is_tensor(A) ? tensor_attribute(A, B, missing) : native_attribute(A, B, missing));
namespace:
    REQUIRE(A != missing);
    GIVE(own_dict(A));
entry:
    REQUIRE(PyDict_Check(A) && B != missing);
    GIVE(Py_XNewRef(dict_entry(A, B, missing)));
element:
    GIVE(element(A, B));
type_of:
    REQUIRE(A != missing);
    GIVE(Py_NewRef(Py_TYPE(A)));
inherited:
    REQUIRE(PyType_Check(A));
    found = _PyType_Lookup((PyTypeObject *)A, B);
    GIVE(Py_NewRef(found == NULL ? missing : found));
computed:
    GIVE(compute(OPERANDS, missing));

same:
    CHECK(A == B);
different:
    CHECK(A != B);
equal:
    CHECK(A == B || exactly_equal(A, B));
length:
    CHECK(length_of(A) == step->number);
keys:
    CHECK(has_keys(A, B));
tensor_like:
    CHECK(tensor_like(A, checker->patterns[~step->b]));
distinct:
    CHECK(all_distinct(OPERANDS));
unshared:
    CHECK(unshared(OPERANDS, step->number));
same_modes:
    CHECK(same_modes(A));
type_is:
    CHECK((PyObject *)Py_TYPE(A) == B && A != missing);
inherited_is:
    REQUIRE(PyType_Check(A));
    found = _PyType_Lookup((PyTypeObject *)A, B);
    CHECK((found == NULL ? missing : found) == registers[step->expected]);
entry_checks:
    CHECK(PyDict_Check(A) && (last = check_entries(step, registers, missing)) != NULL && (step = last));

stop:
    *end = next;
    return step->op == END;
}

static PyObject *
gather(Checker *checker, PyObject *const *registers)
{
    const int32_t *numbers = checker->operands + checker->gathered_start;
    PyObject *gathered = PyTuple_New(checker->gathered_count);
    for (Py_ssize_t i = 0; gathered != NULL && i < checker->gathered_count; i++) {
        PyTuple_SET_ITEM(gathered, i, Py_NewRef(registers[numbers[i]]));
    }
    return gathered;
}

PyObject *
run_checker(Checker *checker, PyObject *values)
{
    Py_ssize_t constant_count = PyTuple_GET_SIZE(checker->constants);
    PyObject *small[128], **room = SCRATCH(small, constant_count + checker->register_count);
    if (room == NULL) {
        return PyErr_NoMemory();
    }
    PyObject **registers = room + constant_count, **end, *result = NULL;
    for (Py_ssize_t i = 0; i < constant_count; i++) {
        registers[~i] = PyTuple_GET_ITEM(checker->constants, i);
    }

    /* Formulas and the portable checks are Python functions, but not the user's. */
    PyObject *callback = swap_callback(NULL);
    if (run_steps(checker, values, registers, &end)) {
        result = gather(checker, registers);
    }
    else if (!PyErr_Occurred() || PyErr_ExceptionMatches(PyExc_Exception)) {
        PyErr_Clear();
        result = Py_NewRef(Py_None);
    }
    while (end > registers) {
        Py_DECREF(*--end);
    }
    if (callback != NULL) {
        Py_XDECREF(swap_callback(callback));
    }
    FREE_SCRATCH(room, small);
    return result;
}
