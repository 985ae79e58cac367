/* The guard evaluator. `tracer/ir/guards/program.py` describes its programs, and `predicates.py` what each check means.
 *
 * A check gives 1 if it holds and 0 if not. A source gives a new reference, or NULL if it has no value. Either kind
 * of failure may leave an exception set. */
#ifndef TRACER_CHECKER_H
#define TRACER_CHECKER_H

#include "module.h"

typedef enum {
    /* Sources: each fills the next register. */
    ARGUMENT, ATTRIBUTE, NAMESPACE, ENTRY, ELEMENT, TYPE_OF, INHERITED, COMPUTED,
    /* Checks. */
    SAME, DIFFERENT, EQUAL, LENGTH, KEYS, TENSOR_LIKE, DISTINCT, UNSHARED, SAME_MODES,
    END,
    /* What fuse.c makes of a source and its checks. An ENTRY_SIZED has the `expected` type and the length `number`. */
    TYPE_IS, INHERITED_IS, ENTRY_IS, ENTRY_SIZED,
} Op;

/* `a`, `b` and `expected` are registers; constants have negative numbers. `number` is an index, a length, a count or an
 * offset. A step with any number of operands has them in the checker's `operands`: `b` of them, from `a` on. */
typedef struct {
    Op op;
    int32_t a, b, number, expected;
} Step;

/* What a tensor's dtype, device and dispatch keys look like in memory. */
typedef struct {
    uint64_t keys;
    int32_t dtype, device_type, device_index;
} TensorKind;

typedef struct {
    PyObject *description; /* A borrowed constant: dtype, device, shape, stride, requires_grad, is_inference. */
    bool requires_grad;
    bool has_kind;
    TensorKind kind; /* The kind of the last tensor that passed the check in Python. */
    int64_t rank;
    int64_t extents[]; /* Sizes, then strides. ANY_EXTENT matches all. */
} TensorPattern;

#define ANY_EXTENT INT64_MIN

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    PyObject *constants, *missing;
    Step *steps;
    int32_t *operands;
    TensorPattern **patterns; /* For each constant, NULL unless it describes a tensor. */
    Py_ssize_t register_count;
    int32_t gathered_start, gathered_count; /* In `operands`. */
} Checker;

/* Room for `count` items: the array `small` if they fit there, else the heap. NULL if there is no memory. */
#define SCRATCH(small, count) \
    ((size_t)(count) <= sizeof(small) / sizeof(*(small)) ? (small) : PyMem_Malloc((count) * sizeof(*(small))))
#define FREE_SCRATCH(room, small) ((room) != (small) ? PyMem_Free(room) : (void)0)

/* fuse.c */
int fuse_steps(Checker *checker);

/* evaluate.c: the gathered values, None if a guard fails, or NULL for an exception that isn't an Exception. */
PyObject *run_checker(Checker *checker, PyObject *values);

/* values.c */
int prepare_values(void);
int32_t function_field(PyObject *name);
PyObject *native_attribute(PyObject *object, PyObject *name, PyObject *missing);
PyObject *element(PyObject *sequence, PyObject *index);
Py_ssize_t true_length(PyObject *container);
int exactly_equal(PyObject *found, PyObject *expected);
int has_keys(PyObject *dict, PyObject *keys);
int all_distinct(PyObject *const *registers, const int32_t *operands, Py_ssize_t count);

/* tensors.c */
bool is_tensor(PyObject *object);
TensorPattern *new_pattern(PyObject *description);
int tensor_like(PyObject *tensor, TensorPattern *pattern);
PyObject *tensor_attribute(PyObject *tensor, PyObject *name, PyObject *missing);
PyObject *call_on_tensors(PyObject *function, PyObject *const *args, Py_ssize_t count);
int unshared(PyObject *const *registers, const int32_t *operands, Py_ssize_t count, Py_ssize_t written);

/* modes.c */
PyObject *bind_modes(PyObject *module, PyObject *const *args, Py_ssize_t count);
int same_modes(PyObject *modes);

#endif
