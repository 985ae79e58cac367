/* The steps of a guard program that deal with tensors.
 *
 * Each has a portable form, a Python function of `tracer/torch_compat/probes.py`, and a shortcut through the offsets
 * and symbols that `tracer/torch_compat/shortcuts.py` has found and tested. */
#include "checker.h"

/* In the order of `probes.Probes`. */
enum { TENSOR_TYPE, MATCHES, MEMORY_RANGE, GRAD_OF, CALL_WITHOUT_TORCH_FUNCTION, SIZE, STRIDE, STORAGE_OFFSET, PROBE_COUNT };
static PyObject *probes[PROBE_COUNT];

/* In the order of `shortcuts.Shortcuts`. All zero if they can't be used. A handle points at a `TensorImpl *`. */
static struct {
    size_t handle_offset, keys_offset, storage_offset, data_offset, byte_count_offset;
    uintptr_t unusual_keys;
    void *undefined;
    int32_t (*get_dtype)(void *handle, int32_t *out);
    int32_t (*get_device_type)(void *handle, int32_t *out);
    int32_t (*get_device_index)(void *handle, int32_t *out);
    int32_t (*get_dim)(void *handle, int64_t *out);
    int32_t (*get_sizes)(void *handle, int64_t **out);
    int32_t (*get_strides)(void *handle, int64_t **out);
    int32_t (*get_storage_offset)(void *handle, int64_t *out);
    size_t (*element_size)(int32_t dtype);
    bool (*requires_grad)(void *impl);
    void **(*grad)(void *impl);
    int (*get_disabled_state)(void);
    void (*set_disabled_state)(int state);
} torch;

#define SHORTCUT_COUNT (sizeof(torch) / sizeof(uintptr_t))
#define FIELD(type, base, offset) (*(type *)((char *)(base) + (offset)))
#define ALL_DISABLED 2
#define CUDA_DEVICE 1 /* The CPU is 0. */

static PyObject *grad_name, *attribute_reader;

bool
is_tensor(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    while (type != NULL && type != (PyTypeObject *)probes[TENSOR_TYPE]) {
        type = type->tp_base;
    }
    return type != NULL;
}

static PyObject *
probe(int which, PyObject *const *args, Py_ssize_t count)
{
    PyObject *function = Py_NewRef(probes[which]);
    PyObject *result = PyObject_Vectorcall(function, args, count, NULL);
    Py_DECREF(function);
    return result;
}

static inline void *
impl_of(void *handle)
{
    return *(void **)handle;
}

/* The tensor's handle, or NULL unless the shortcuts are bound and it is dense and plain. Only then is it sure that no
 * shortcut throws or calls back. */
static inline void *
plain_handle(PyObject *tensor)
{
    void *handle = (char *)tensor + torch.handle_offset;
    if (torch.handle_offset == 0 || impl_of(handle) == NULL || impl_of(handle) == torch.undefined) {
        return NULL;
    }
    return FIELD(uint64_t, impl_of(handle), torch.keys_offset) & torch.unusual_keys ? NULL : handle;
}

static bool
read_extents(PyObject *tuple, int64_t *out)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); i++) {
        PyObject *item = PyTuple_GET_ITEM(tuple, i);
        out[i] = item == Py_None ? ANY_EXTENT : PyLong_AsLongLong(item);
        if (out[i] == -1 && PyErr_Occurred()) {
            return false;
        }
    }
    return true;
}

TensorPattern *
new_pattern(PyObject *description)
{
    PyObject *dtype, *device, *shape, *stride;
    int requires_grad, is_inference;
    if (!PyArg_ParseTuple(description, "OOO!O!pp:tensor_like", &dtype, &device, &PyTuple_Type, &shape, &PyTuple_Type,
                          &stride, &requires_grad, &is_inference)) {
        return NULL;
    }
    Py_ssize_t rank = PyTuple_GET_SIZE(shape);
    if (PyTuple_GET_SIZE(stride) != rank) {
        PyErr_Format(PyExc_ValueError, "the shape %R and the stride %R differ in length", shape, stride);
        return NULL;
    }
    TensorPattern *pattern = PyMem_Calloc(1, sizeof(TensorPattern) + 2 * rank * sizeof(int64_t));
    if (pattern == NULL) {
        return (TensorPattern *)PyErr_NoMemory();
    }
    pattern->description = description;
    pattern->requires_grad = requires_grad;
    pattern->rank = rank;
    if (!read_extents(shape, pattern->extents) || !read_extents(stride, pattern->extents + rank)) {
        PyMem_Free(pattern);
        return NULL;
    }
    return pattern;
}

static inline bool
read_kind(void *handle, TensorKind *kind)
{
    kind->keys = FIELD(uint64_t, impl_of(handle), torch.keys_offset);
    return !(torch.get_dtype(handle, &kind->dtype) | torch.get_device_type(handle, &kind->device_type) |
             torch.get_device_index(handle, &kind->device_index));
}

static inline bool
extents_match(void *handle, const TensorPattern *pattern)
{
    int64_t rank, *sizes, *strides;
    if (torch.get_dim(handle, &rank) || rank != pattern->rank || torch.get_sizes(handle, &sizes) ||
        torch.get_strides(handle, &strides)) {
        return false;
    }
    for (int64_t i = 0; i < rank; i++) {
        int64_t size = pattern->extents[i], stride = pattern->extents[rank + i];
        if ((sizes[i] != size && size != ANY_EXTENT) || (strides[i] != stride && stride != ANY_EXTENT)) {
            return false;
        }
    }
    return true;
}

/* Checks a tensor against a pattern. The numbers for its dtype, device and dispatch keys aren't built in, but are
 * learnt from a tensor that passes the check in Python. */
int
tensor_like(PyObject *tensor, TensorPattern *pattern)
{
    if (!is_tensor(tensor)) {
        return 0;
    }
    TensorKind kind, *known = &pattern->kind;
    void *handle = plain_handle(tensor);
    bool has_kind = handle != NULL && read_kind(handle, &kind);
    if (has_kind) {
        if (!extents_match(handle, pattern) || torch.requires_grad(impl_of(handle)) != pattern->requires_grad) {
            return 0;
        }
        if (pattern->has_kind) {
            if (kind.dtype != known->dtype || kind.device_type != known->device_type ||
                kind.device_index != known->device_index) {
                return 0;
            }
            if (kind.keys == known->keys) {
                return 1;
            }
        }
    }
    PyObject *answer = probe(MATCHES, (PyObject *[]){tensor, pattern->description}, 2);
    bool passed = answer == Py_True;
    Py_XDECREF(answer);
    if (passed && has_kind) {
        pattern->kind = kind;
        pattern->has_kind = true;
    }
    return passed;
}

/* `tensor.size(dim)`, `tensor.stride(dim)` or `tensor.storage_offset()`, if the call is one of these. */
static bool
measure(PyObject *function, PyObject *const *args, Py_ssize_t count, int64_t *out)
{
    void *handle = is_tensor(args[0]) ? plain_handle(args[0]) : NULL;
    if (handle == NULL) {
        return false;
    }
    if (count == 1) {
        return function == probes[STORAGE_OFFSET] && !torch.get_storage_offset(handle, out);
    }
    if (count != 2 || (function != probes[SIZE] && function != probes[STRIDE]) || !PyLong_CheckExact(args[1])) {
        return false;
    }
    int overflow;
    int64_t rank, *extents, dim = PyLong_AsLongLongAndOverflow(args[1], &overflow);
    if (overflow || torch.get_dim(handle, &rank) || dim < -rank || dim >= rank ||
        (function == probes[SIZE] ? torch.get_sizes : torch.get_strides)(handle, &extents)) {
        return false;
    }
    *out = extents[dim < 0 ? dim + rank : dim];
    return true;
}

/* Call with every `__torch_function__` turned off. At least one argument is a tensor. */
PyObject *
call_on_tensors(PyObject *function, PyObject *const *args, Py_ssize_t count)
{
    int64_t number;
    if (measure(function, args, count, &number)) {
        return PyLong_FromLongLong(number);
    }
    void (*set_state)(int) = torch.set_disabled_state;
    if (set_state != NULL) {
        int state = torch.get_disabled_state();
        set_state(ALL_DISABLED);
        PyObject *result = PyObject_Vectorcall(function, args, count, NULL);
        set_state(state);
        return result;
    }
    PyObject *small[8], **call = SCRATCH(small, count + 1);
    if (call == NULL) {
        return NULL;
    }
    call[0] = function;
    memcpy(call + 1, args, count * sizeof(*args));
    PyObject *result = probe(CALL_WITHOUT_TORCH_FUNCTION, call, count + 1);
    FREE_SCRATCH(call, small);
    return result;
}

/* Reads an attribute, given a tensor, a name and MISSING. A subclass's property doesn't hide torch's own. */
static PyObject *
read_attribute(PyObject *unused, PyObject *const *args, Py_ssize_t count)
{
    if (!takes("read_attribute", count, 3)) {
        return NULL;
    }
    PyObject *provided = _PyType_Lookup((PyTypeObject *)probes[TENSOR_TYPE], args[1]);
    if (provided != NULL && Py_IS_TYPE(provided, &PyGetSetDescr_Type)) {
        return PyGetSetDescr_Type.tp_descr_get(provided, args[0], NULL);
    }
    return native_attribute(args[0], args[1], args[2]);
}

PyObject *
tensor_attribute(PyObject *tensor, PyObject *name, PyObject *missing)
{
    /* torch warns when it finds no gradient on a tensor that isn't a leaf. */
    if (name == grad_name || PyUnicode_Compare(name, grad_name) == 0) {
        void *handle = plain_handle(tensor);
        if (handle == NULL) {
            return probe(GRAD_OF, &tensor, 1);
        }
        if (*torch.grad(impl_of(handle)) == torch.undefined) {
            Py_RETURN_NONE;
        }
    }
    return call_on_tensors(attribute_reader, (PyObject *[]){tensor, name, missing}, 3);
}

typedef struct {
    unsigned long long start, stop;
    bool written;
} Memory;

/* Narrows the memory of a storage to that between the tensor's first and last elements. */
static bool
narrow_to_span(void *handle, Memory *memory)
{
    int32_t dtype;
    int64_t rank, offset, *sizes, *strides, last = 0;
    if (torch.get_dtype(handle, &dtype) || torch.get_dim(handle, &rank) || torch.get_storage_offset(handle, &offset) ||
        torch.get_sizes(handle, &sizes) || torch.get_strides(handle, &strides)) {
        return false;
    }
    bool empty = false;
    for (int64_t i = 0; i < rank; i++) {
        empty |= sizes[i] == 0;
        last += (sizes[i] - 1) * strides[i];
    }
    size_t width = torch.element_size(dtype);
    memory->start += offset * width;
    memory->stop = memory->start + (empty ? 0 : (last + 1) * width);
    return true;
}

/* Finds the memory that a tensor spans. Unless it is to be `exact`, this may give all of the tensor's storage. */
static bool
find_memory(PyObject *tensor, bool exact, Memory *memory)
{
    if (!is_tensor(tensor)) {
        return false;
    }
    int32_t device;
    void *handle = plain_handle(tensor);
    void *storage = handle == NULL ? NULL : FIELD(void *, impl_of(handle), torch.storage_offset);
    if (storage != NULL && !torch.get_device_type(handle, &device) && device <= CUDA_DEVICE) {
        memory->start = FIELD(uintptr_t, storage, torch.data_offset);
        memory->stop = memory->start + FIELD(int64_t, storage, torch.byte_count_offset);
        if (memory->start != 0 && (!exact || narrow_to_span(handle, memory))) {
            return true;
        }
    }
    PyObject *range = probe(MEMORY_RANGE, &tensor, 1);
    bool found = range != NULL && PyArg_ParseTuple(range, "KK", &memory->start, &memory->stop);
    Py_XDECREF(range);
    return found;
}

/* A merge sort, several times quicker than qsort for an optimizer's hundreds of tensors. */
static void
sort_by_start(Memory *ranges, Py_ssize_t count, Memory *spare)
{
    if (count < 2) {
        return;
    }
    Py_ssize_t half = count / 2;
    sort_by_start(ranges, half, spare);
    sort_by_start(ranges + half, count - half, spare);
    memcpy(spare, ranges, half * sizeof(Memory));
    for (Py_ssize_t left = 0, right = half; left < half;) {
        Memory *out = ranges + left + right - half;
        *out = right < count && ranges[right].start < spare[left].start ? ranges[right++] : spare[left++];
    }
}

/* The ranges are sorted by start, so one overlaps an earlier one if it starts before the furthest of their ends. */
static bool
overlaps_a_write(const Memory *ranges, Py_ssize_t count)
{
    unsigned long long any_stop = 0, written_stop = 0;
    for (const Memory *range = ranges; range < ranges + count; range++) {
        if (range->start < (range->written ? any_stop : written_stop)) {
            return true;
        }
        any_stop = Py_MAX(any_stop, range->stop);
        if (range->written) {
            written_stop = Py_MAX(written_stop, range->stop);
        }
    }
    return false;
}

int
unshared(PyObject *const *registers, const int32_t *operands, Py_ssize_t count, Py_ssize_t written)
{
    Memory small[32], *ranges = SCRATCH(small, count + count / 2);
    if (ranges == NULL) {
        return 0;
    }
    /* Most tensors have storages of their own, and those are quicker to read. */
    bool passed = false;
    for (int exact = 0; exact <= 1 && !passed && !PyErr_Occurred(); exact++) {
        Py_ssize_t i = 0, kept = 0;
        for (; i < count && find_memory(registers[operands[i]], exact, ranges + kept); i++) {
            ranges[kept].written = i < written;
            kept += ranges[kept].stop > ranges[kept].start;
        }
        sort_by_start(ranges, kept, ranges + count);
        passed = i == count && !overlaps_a_write(ranges, kept);
    }
    FREE_SCRATCH(ranges, small);
    return passed;
}

static PyObject *
bind_tensors(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (!takes("bind_tensors", count, 2)) {
        return NULL;
    }
    PyObject *portable = args[0], *shortcuts = args[1];
    if (!PyTuple_Check(portable) || PyTuple_GET_SIZE(portable) != PROBE_COUNT ||
        !PyType_Check(PyTuple_GET_ITEM(portable, TENSOR_TYPE))) {
        return wrong_type("the probes", "a Probes", portable);
    }
    uintptr_t words[SHORTCUT_COUNT] = {0};
    if (shortcuts != Py_None) {
        if (!PyTuple_Check(shortcuts) || PyTuple_GET_SIZE(shortcuts) != SHORTCUT_COUNT) {
            return wrong_type("the shortcuts", "a Shortcuts or None", shortcuts);
        }
        for (size_t i = 0; i < SHORTCUT_COUNT; i++) {
            words[i] = PyLong_AsSize_t(PyTuple_GET_ITEM(shortcuts, i));
            if (PyErr_Occurred()) {
                return NULL;
            }
        }
    }
    memcpy(&torch, words, sizeof(torch));
    for (int i = 0; i < PROBE_COUNT; i++) {
        Py_XSETREF(probes[i], Py_NewRef(PyTuple_GET_ITEM(portable, i)));
    }
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    FASTCALL(bind_tensors, "Tell all checkers how to look at a tensor."),
    FASTCALL(bind_modes, "Tell all checkers how to read torch's modes."),
    {NULL},
};

int
add_torch(PyObject *module)
{
    static PyMethodDef reader = FASTCALL(read_attribute, "");
    attribute_reader = PyCFunction_New(&reader, NULL);
    grad_name = attribute_reader == NULL ? NULL : PyUnicode_InternFromString("grad");
    return grad_name == NULL ? -1 : PyModule_AddFunctions(module, functions);
}
