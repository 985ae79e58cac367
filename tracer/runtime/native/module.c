/* The extension module `tracer._native`. It is built without torch. `tracer/_native.pyi` documents its interface. */
#include "module.h"

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "tracer._native",
    .m_doc = "The frame hook, the driver's loop, the guard evaluator and corners of CPython that Python can't reach.",
    .m_size = -1,
};

PyMODINIT_FUNC
PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module != NULL && (add_objects(module) < 0 || add_hook(module) < 0 || add_checker(module) < 0 ||
                           add_torch(module) < 0 || add_loop(module) < 0)) {
        Py_CLEAR(module);
    }
    return module;
}
