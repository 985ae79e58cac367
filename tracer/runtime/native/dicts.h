/* Looks names up in a dict without a call. Most steps of most programs do just this. */
#ifndef TRACER_DICTS_H
#define TRACER_DICTS_H

#include <internal/pycore_dict.h>

#define PERTURB_BITS 5
#define HASH_OF(string) (((PyASCIIObject *)(string))->hash)

/* A look at a dict whose keys are all strings. It is valid until Python code runs. */
typedef struct {
    const char *indices;
    const PyDictUnicodeEntry *entries;
    PyObject *const *shared_values; /* Instances of a class share their keys, and keep their values apart. */
    size_t mask;
} NameTable;

static inline bool
open_table(PyObject *object, NameTable *table)
{
    PyDictObject *dict = (PyDictObject *)object;
    PyDictKeysObject *keys = dict->ma_keys;
    if (keys->dk_kind == DICT_KEYS_GENERAL || keys->dk_log2_size >= 16) {
        return false;
    }
    table->indices = keys->dk_indices;
    table->entries = DK_UNICODE_ENTRIES(keys);
    table->shared_values = dict->ma_values == NULL ? NULL : dict->ma_values->values;
    table->mask = ((size_t)1 << keys->dk_log2_size) - 1;
    return true;
}

/* Follows CPython's probe sequence for a str whose hash is known. `*found` is borrowed, and NULL if it is absent.
 * Gives false where it would have to compare characters. */
static inline bool
find_name(const NameTable *table, PyObject *name, PyObject **found)
{
    size_t mask = table->mask, perturb = (size_t)HASH_OF(name);
    for (size_t slot = perturb & mask;; slot = (slot * 5 + (perturb >>= PERTURB_BITS) + 1) & mask) {
        Py_ssize_t number = mask < 128 ? ((int8_t *)table->indices)[slot] : ((int16_t *)table->indices)[slot];
        if (number >= 0) {
            const PyDictUnicodeEntry *entry = table->entries + number;
            if (entry->me_key == name) {
                *found = table->shared_values == NULL ? entry->me_value : table->shared_values[number];
                return true;
            }
            if (HASH_OF(entry->me_key) == HASH_OF(name)) {
                return false;
            }
        }
        else if (number == DKIX_EMPTY) {
            *found = NULL;
            return true;
        }
    }
}

/* A borrowed `dict.get(dict, key, missing)`, or NULL if that raises. */
static inline PyObject *
dict_entry(PyObject *dict, PyObject *key, PyObject *missing)
{
    NameTable table;
    PyObject *found;
    if (!PyUnicode_CheckExact(key) || HASH_OF(key) == -1 || !open_table(dict, &table) ||
        !find_name(&table, key, &found)) {
        found = PyDict_GetItemWithError(dict, key);
        if (found == NULL && PyErr_Occurred()) {
            return NULL;
        }
    }
    return found == NULL ? missing : found;
}

#endif
