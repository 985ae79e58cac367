/* Looks a name up in a dict without leaving the evaluator's loop. Most steps of most programs do just this. */
#ifndef TRACER_DICTS_H
#define TRACER_DICTS_H

#include <internal/pycore_dict.h>

#define PERTURB_BITS 5

static inline Py_ssize_t
entry_number(PyDictKeysObject *keys, size_t slot)
{
    int bits = keys->dk_log2_size;
    return bits < 8    ? ((int8_t *)keys->dk_indices)[slot]
           : bits < 16 ? ((int16_t *)keys->dk_indices)[slot]
                       : ((int32_t *)keys->dk_indices)[slot];
}

/* As PyDict_GetItemWithError. Where all keys are strings, it follows CPython's probe sequence itself. */
static inline PyObject *
dict_entry(PyObject *object, PyObject *key, bool *failed)
{
    PyDictObject *dict = (PyDictObject *)object;
    PyDictKeysObject *keys = dict->ma_keys;
    Py_hash_t hash = PyUnicode_CheckExact(key) ? ((PyASCIIObject *)key)->hash : -1;
    if (hash != -1 && keys->dk_kind != DICT_KEYS_GENERAL && keys->dk_log2_size < 32) {
        PyDictUnicodeEntry *entries = DK_UNICODE_ENTRIES(keys);
        size_t mask = ((size_t)1 << keys->dk_log2_size) - 1, perturb = (size_t)hash;
        for (size_t slot = perturb & mask;; slot = (slot * 5 + (perturb >>= PERTURB_BITS) + 1) & mask) {
            Py_ssize_t number = entry_number(keys, slot);
            if (number == DKIX_EMPTY) {
                return NULL;
            }
            if (number == DKIX_DUMMY) {
                continue;
            }
            if (entries[number].me_key == key) {
                return dict->ma_values == NULL ? entries[number].me_value : dict->ma_values->values[number];
            }
            if (((PyASCIIObject *)entries[number].me_key)->hash == hash) {
                break; /* Most likely an equal string that isn't interned. */
            }
        }
    }
    PyObject *value = PyDict_GetItemWithError(object, key);
    *failed = value == NULL && PyErr_Occurred();
    return value;
}

#endif
