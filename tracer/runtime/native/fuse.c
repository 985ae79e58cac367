/* Joins a lookup by name with the check that follows it, where nothing else reads what it finds.
 *
 * Most guards on a model have this form: no hooks, no `forward` of its own. A joined step fills no register and takes
 * no reference, and a run of them on one dict shares the look at its table. */
#include "checker.h"

typedef void (*Visitor)(int32_t *operand, int32_t *table);

/* Only registers that a step fills are of interest, not constants. */
static void
visit_all(int32_t *operands, int32_t count, Visitor visit, int32_t *table)
{
    for (int32_t i = 0; i < count; i++) {
        if (operands[i] >= 0) {
            visit(operands + i, table);
        }
    }
}

static void
visit_operands(Checker *checker, Visitor visit, int32_t *table)
{
    for (Step *step = checker->steps; step->op != END; step++) {
        if (step->op == COMPUTED || step->op == DISTINCT || step->op == UNSHARED) {
            visit_all(checker->operands + step->a, step->b, visit, table);
            continue;
        }
        visit_all(&step->a, 1, visit, table);
        visit_all(&step->b, 1, visit, table);
        visit_all(&step->number, step->op == ENTRY_SAME, visit, table);
    }
    visit_all(checker->operands + checker->gathered_start, checker->gathered_count, visit, table);
}

static void
count_use(int32_t *operand, int32_t *uses)
{
    uses[*operand]++;
}

static void
renumber(int32_t *operand, int32_t *new_numbers)
{
    *operand = new_numbers[*operand];
}

static bool
is_lookup_by_name(Checker *checker, const Step *step)
{
    PyObject *key = step->op == ENTRY && step->b < 0 ? PyTuple_GET_ITEM(checker->constants, ~step->b) : NULL;
    /* Hashing a str can't fail, and leaves the hash where `dicts.h` reads it. */
    return key != NULL && PyUnicode_CheckExact(key) && PyObject_Hash(key) != -1;
}

int
fuse_steps(Checker *checker)
{
    /* For each register, how often it is read; once the loop has passed it, its new number. */
    int32_t *table = PyMem_Calloc(checker->register_count, sizeof(int32_t));
    if (table == NULL) {
        PyErr_NoMemory();
        return -1;
    }
    visit_operands(checker, count_use, table);
    int32_t filled = 0, kept = 0;
    Step *out = checker->steps;
    for (const Step *step = checker->steps; step->op != END; step++) {
        const Step *check = step + 1;
        if (is_lookup_by_name(checker, step) && table[filled] == 1 && check->a == filled &&
            (check->op == SAME || check->op == LENGTH)) {
            *out++ = check->op == SAME ? (Step){ENTRY_SAME, step->a, step->b, check->b}
                                       : (Step){ENTRY_LENGTH, step->a, step->b, check->number};
            filled++, step++;
            continue;
        }
        if (step->op < SAME) {
            table[filled++] = kept++;
        }
        *out++ = *step;
    }
    out->op = END;
    checker->register_count = kept;
    visit_operands(checker, renumber, table);
    PyMem_Free(table);
    return 0;
}
