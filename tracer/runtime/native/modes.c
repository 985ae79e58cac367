/* Checks torch's modes. Building a `Modes` in Python takes microseconds, so we read the raw settings that decide it,
 * and remember which `Modes` the last few readings stood for. */
#include "checker.h"

#define MAX_READERS 64
#define REMEMBERED 8

/* How to read one setting: `Reader` of `tracer/torch_compat/shortcuts.py`. */
typedef struct {
    PyObject *read;
    uintptr_t (*function)(uintptr_t, uintptr_t, uintptr_t);
    uintptr_t arguments[3], mask;
    bool indirect, follows;
} Reader;

static Reader readers[MAX_READERS];
static Py_ssize_t reader_count;
static PyObject *current_modes;
static PyObject *codes; /* A number for each value that a Python reader has given. */

static struct {
    PyObject *modes;
    uintptr_t reading[MAX_READERS];
} remembered[REMEMBERED];
static int oldest;

static PyObject *
call(PyObject *function)
{
    Py_INCREF(function);
    PyObject *result = PyObject_CallNoArgs(function);
    Py_DECREF(function);
    return result;
}

static bool
read_in_python(PyObject *read, uintptr_t *out)
{
    PyObject *value = call(read);
    PyObject *fresh = value == NULL ? NULL : PyLong_FromSsize_t(PyDict_GET_SIZE(codes) + 1);
    PyObject *code = fresh == NULL ? NULL : PyDict_SetDefault(codes, value, fresh);
    *out = code == NULL ? 0 : PyLong_AsSize_t(code);
    Py_XDECREF(fresh);
    Py_XDECREF(value);
    return code != NULL;
}

static bool
take_reading(uintptr_t *reading)
{
    for (Py_ssize_t i = 0; i < reader_count; i++) {
        Reader *reader = readers + i;
        if (reader->function != NULL) {
            uintptr_t raw = reader->function(reader->arguments[0], reader->arguments[1], reader->arguments[2]);
            reading[i] = (reader->indirect ? *(uintptr_t *)raw : raw) & reader->mask;
        }
        else if (reader->follows && i > 0 && reading[i - 1] == 0) {
            reading[i] = 0;
        }
        else if (!read_in_python(reader->read, reading + i)) {
            return false;
        }
    }
    return true;
}

static PyObject *
find_modes(void)
{
    uintptr_t reading[MAX_READERS], again[MAX_READERS];
    if (!take_reading(reading)) {
        return NULL;
    }
    size_t size = reader_count * sizeof(*reading);
    for (int i = 0; i < REMEMBERED; i++) {
        if (remembered[i].modes != NULL && memcmp(remembered[i].reading, reading, size) == 0) {
            return Py_NewRef(remembered[i].modes);
        }
    }
    PyObject *modes = call(current_modes);
    if (modes == NULL || !take_reading(again)) {
        Py_XDECREF(modes);
        return NULL;
    }
    /* Another thread may have changed a global setting meanwhile. */
    if (memcmp(reading, again, size) == 0) {
        int slot = oldest;
        oldest = (oldest + 1) % REMEMBERED;
        memcpy(remembered[slot].reading, reading, size);
        Py_XSETREF(remembered[slot].modes, Py_NewRef(modes));
    }
    return modes;
}

int
same_modes(PyObject *expected)
{
    PyObject *modes = current_modes == NULL ? NULL : find_modes();
    int same = modes != NULL && PyObject_RichCompareBool(modes, expected, Py_EQ) > 0;
    Py_XDECREF(modes);
    return same;
}

PyObject *
bind_modes(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (!takes("bind_modes", count, 2)) {
        return NULL;
    }
    PyObject *records = args[1];
    if (!PyTuple_Check(records) || PyTuple_GET_SIZE(records) == 0 || PyTuple_GET_SIZE(records) > MAX_READERS) {
        return wrong_type("the readers", "a tuple of 1 to " Py_STRINGIFY(MAX_READERS), records);
    }
    Reader parsed[MAX_READERS];
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(records); i++) {
        PyObject *read;
        unsigned long long address, first, second, third, mask;
        int indirect, follows;
        if (!PyArg_Parse(PyTuple_GET_ITEM(records, i), "(OK(KKK)Kpp):bind_modes", &read, &address, &first, &second,
                         &third, &mask, &indirect, &follows)) {
            return NULL;
        }
        parsed[i] = (Reader){read, (void *)(uintptr_t)address, {first, second, third}, mask, indirect, follows};
    }
    if (codes == NULL && (codes = PyDict_New()) == NULL) {
        return NULL;
    }
    /* The records own the Python readers. */
    static PyObject *bound_records;
    reader_count = PyTuple_GET_SIZE(records);
    memcpy(readers, parsed, reader_count * sizeof(Reader));
    Py_XSETREF(bound_records, Py_NewRef(records));
    Py_XSETREF(current_modes, Py_NewRef(args[0]));
    for (int i = 0; i < REMEMBERED; i++) {
        Py_CLEAR(remembered[i].modes);
    }
    Py_RETURN_NONE;
}
