// The extension module `tracer._kernels`: out = x @ weight.T + bias in float32, where x has few rows.
//
// BLAS first copies both operands into a layout of its own. With few rows, that copy of the weight takes as long as the
// arithmetic. Here each result is a dot product, so the weight is read once, where it lies, and no copy can go stale.
#include <Python.h>

#ifdef __x86_64__
#define KERNEL __attribute__((target("avx2,fma")))
#else
#define KERNEL
#endif
#define INLINE static inline __attribute__((always_inline)) KERNEL
#define UNROLLED _Pragma("GCC unroll 4")

#define LANES 8
#define TILE_FEATURES 4  // A tile's twelve sums and its operands fill the sixteen registers.
#define TILE_ROWS 3
#define BLOCK_FLOATS (96 << 10)     // This much of `x` stays in the cache while the weight goes past.
#define THREAD_FEATURES 16          // Threads write to separate cache lines.
#define WORK_OF_A_THREAD (1 << 18)  // Fewer multiplications aren't worth waking one for.

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef float Quad __attribute__((vector_size(16), aligned(4), may_alias));
typedef int ParallelFor(int64_t begin, int64_t end, int64_t grain, void (*run)(int64_t, int64_t, void *), void *work);

// Every row is contiguous. A step is the number of elements from one row to the next.
typedef struct {
    int64_t rows, depth, features;
    const float *x;
    int64_t x_step;
    const float *weight;
    int64_t weight_step;
    const float *bias;  // May be null.
    float *out;         // Its step is `features`.
} Problem;

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static inline int64_t pieces(int64_t whole, int64_t piece) { return (whole + piece - 1) / piece; }

// A tile's features are `gap` apart, and the next tile has the ones that follow them. So the weight is read in a few long
// streams, which memory serves half again as fast as many short ones.
typedef struct {
    int64_t feature, gap, features;
} Tile;

// A tile with too few features repeats its last one, and drops the result. The last two arguments are constants at each
// call, so that the sums stay in registers.
INLINE void solve_tile(const Problem *p, Tile tile, int64_t row, const int rows, const int prefetches) {
    const float *weights[TILE_FEATURES], *x = p->x + row * p->x_step;
    Vector sums[TILE_FEATURES][TILE_ROWS] = {0}, stored[TILE_FEATURES][TILE_ROWS];
    UNROLLED for (int i = 0; i < TILE_FEATURES; i++) {
        weights[i] = p->weight + (tile.feature + least(i, tile.features - 1) * tile.gap) * p->weight_step;
    }
    int64_t k = 0;
    for (; k + LANES <= p->depth; k += LANES) {
        UNROLLED for (int i = 0; i < TILE_FEATURES; i++) {
            if (prefetches) __builtin_prefetch(weights[i] + k + p->weight_step);
            Vector weight = *(Vector *)(weights[i] + k);
            UNROLLED for (int j = 0; j < rows; j++) sums[i][j] += weight * *(Vector *)(x + j * p->x_step + k);
        }
    }
    UNROLLED for (int i = 0; i < TILE_FEATURES; i++) {
        UNROLLED for (int j = 0; j < rows; j++) stored[i][j] = sums[i][j];
    }
    for (int64_t i = 0, feature = tile.feature; i < tile.features; i++, feature += tile.gap) {
        for (int j = 0; j < rows; j++) {
            Quad *halves = (Quad *)&stored[i][j], quad = halves[0] + halves[1];
            float sum = (quad[0] + quad[1]) + (quad[2] + quad[3]);
            for (int64_t rest = k; rest < p->depth; rest++) sum += weights[i][rest] * x[j * p->x_step + rest];
            p->out[(row + j) * p->features + feature] = p->bias ? sum + p->bias[feature] : sum;
        }
    }
}

// One thread's share. The order of a sum doesn't depend on which thread has it, so neither does the result.
static KERNEL void solve(int64_t begin, int64_t end, void *problem) {
    const Problem *p = problem;
    int64_t start = begin * THREAD_FEATURES, stop = least(end * THREAD_FEATURES, p->features);
    int64_t gap = pieces(stop - start, TILE_FEATURES) | 1;  // An odd gap keeps the streams in different cache sets.
    int64_t block = TILE_ROWS * pieces(BLOCK_FLOATS, TILE_ROWS * (p->depth + 1));
    for (int64_t first = 0; first < p->rows; first += block) {
        for (int64_t feature = start; feature < start + gap; feature++) {
            Tile tile = {feature, gap, pieces(stop - feature, gap)};
            int64_t row = first, last = least(first + block, p->rows);
            // While later rows keep the CPU busy with this tile, memory would be idle.
            for (; row + TILE_ROWS < last; row += TILE_ROWS) solve_tile(p, tile, row, TILE_ROWS, 1);
            if (last - row == 3) solve_tile(p, tile, row, 3, 0);
            if (last - row == 2) solve_tile(p, tile, row, 2, 0);
            if (last - row == 1) solve_tile(p, tile, row, 1, 0);
        }
    }
}

static PyObject *linear(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    int64_t given[10];
    if (count != 10) return PyErr_Format(PyExc_TypeError, "linear takes ten numbers");
    for (Py_ssize_t at = 0; at < count; at++) given[at] = PyLong_AsLongLong(args[at]);
    if (PyErr_Occurred()) return NULL;
    ParallelFor *parallel_for = (ParallelFor *)given[0];
    Problem p = {given[1], given[2], given[3], (float *)given[4], given[5], (float *)given[6], given[7],
                 (float *)given[8], (float *)given[9]};
    // Reading a weight from memory takes as long as multiplying it by several rows.
    int64_t grain = pieces(WORK_OF_A_THREAD, THREAD_FEATURES * (p.depth + 1) * (p.rows + 4));
    PyThreadState *state = PyEval_SaveThread();
    int error = parallel_for(0, pieces(p.features, THREAD_FEATURES), grain, solve, &p);
    PyEval_RestoreThread(state);
    return error ? PyErr_Format(PyExc_RuntimeError, "torch couldn't start its threads") : Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"linear", (PyCFunction)(void (*)(void))linear, METH_FASTCALL, "Takes torch_parallel_for and a Problem's fields."},
    {NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tracer._kernels", .m_methods = functions};

PyMODINIT_FUNC PyInit__kernels(void) { return PyModule_Create(&definition); }
