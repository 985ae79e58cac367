/* Measures the C stack. While a frame hook is installed every Python call uses some, which otherwise none does. */
#include "module.h"

#include <pthread.h>

#define RESERVE (256 * 1024)
#define LOW_C_CALLS 400

typedef struct {
    bool known;
    uintptr_t end, spent, low; /* Rising addresses: the stack grows down towards `end`. */
} Limits;

static _Thread_local Limits thread_limits;

static Limits
find_limits(uintptr_t here)
{
    uintptr_t end = here - 2 * RESERVE; /* A cautious guess for a system that won't say. */
    size_t size = 2 * RESERVE;
#if defined(__APPLE__)
    size = pthread_get_stacksize_np(pthread_self());
    end = (uintptr_t)pthread_get_stackaddr_np(pthread_self()) - size;
#elif defined(__linux__)
    pthread_attr_t attributes;
    void *address;
    if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
        if (pthread_attr_getstack(&attributes, &address, &size) == 0) {
            end = (uintptr_t)address;
        }
        pthread_attr_destroy(&attributes);
    }
#endif
    return (Limits){.known = true, .end = end, .spent = end + Py_MIN(size / 4, RESERVE), .low = end + size / 2};
}

StackRoom
stack_room(PyThreadState *thread)
{
    uintptr_t here = (uintptr_t)__builtin_frame_address(0);
    Limits *limits = &thread_limits;
    if (!limits->known) {
        *limits = find_limits(here);
    }
    if (here < limits->low && here >= limits->end) {
        return here < limits->spent ? STACK_SPENT : STACK_LOW;
    }
#if PY_VERSION_HEX >= 0x030C0000 && PY_VERSION_HEX < 0x030E0000
    /* These versions count C calls, and raise RecursionError at a fixed number of them. */
    if (thread->c_recursion_remaining < LOW_C_CALLS) {
        return STACK_LOW;
    }
#endif
    return STACK_AMPLE;
}
