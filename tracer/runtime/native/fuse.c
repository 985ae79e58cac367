/* Shortens a program without changing its verdicts: joins a source with the checks that follow it, where nothing else
 * reads what it finds, and drops the checks that others imply.
 *
 * Most guards on a model have such forms: no hooks, no `forward` of its own. A joined step fills no register and takes
 * no reference, and a run of them on one dict shares the look at its table. */
#include "checker.h"

typedef void (*Visitor)(int32_t *operand, int32_t *table);

/* Visits the operands that are registers filled by a step, and skips the constants. */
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
        visit_all(&step->expected, step->op > TYPE_IS, visit, table);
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

static PyObject *
constant_in(Checker *checker, int32_t operand)
{
    return operand < 0 ? PyTuple_GET_ITEM(checker->constants, ~operand) : NULL;
}

/* Drops the check that a value isn't MISSING if its type is taken, or if it must be some other constant. */
static void
drop_implied_presence(Checker *checker, int32_t *implied)
{
    for (const Step *step = checker->steps; step->op != END; step++) {
        PyObject *other = step->op == SAME || step->op == EQUAL ? constant_in(checker, step->b) : NULL;
        if ((step->op == TYPE_OF || (other != NULL && other != checker->missing)) && step->a >= 0) {
            implied[step->a] = true;
        }
    }
    Step *out = checker->steps;
    for (const Step *step = checker->steps; step->op != END; step++) {
        bool is_presence = step->op == DIFFERENT && constant_in(checker, step->b) == checker->missing;
        if (!is_presence || step->a < 0 || !implied[step->a]) {
            *out++ = *step;
        }
    }
    out->op = END;
}

static bool
is_lookup_by_name(Checker *checker, const Step *step)
{
    PyObject *key = step->op == ENTRY ? constant_in(checker, step->b) : NULL;
    /* Hashing a str can't fail, and leaves the hash where `dicts.h` reads it. */
    return key != NULL && PyUnicode_CheckExact(key) && PyObject_Hash(key) != -1;
}

/* `source` fills the register `filled`, which is read `uses` times. Gives how many checks it is joined with. */
static int
join(Checker *checker, const Step *source, int32_t filled, int32_t uses, Step *joined)
{
    const Step *check = source + 1;
    *joined = (Step){.a = source->a, .b = source->b, .expected = check->b};
    if (uses == 1 && check->op == SAME && check->a == filled) {
        joined->op = source->op == TYPE_OF                ? TYPE_IS
                     : source->op == INHERITED            ? INHERITED_IS
                     : is_lookup_by_name(checker, source) ? ENTRY_IS
                                                          : END;
        joined->b = joined->op == TYPE_IS ? check->b : source->b;
        return joined->op != END;
    }
    if (uses == 2 && check->op == TYPE_IS && check->a == filled && check[1].op == LENGTH && check[1].a == filled &&
        is_lookup_by_name(checker, source)) {
        joined->op = ENTRY_SIZED;
        joined->number = check[1].number;
        return 2;
    }
    return 0;
}

/* For each register, `table` says how often it is read; once the loop has passed it, its new number. */
static void
join_steps(Checker *checker, int32_t *table)
{
    visit_operands(checker, count_use, table);
    int32_t filled = 0, kept = 0;
    Step *out = checker->steps, joined;
    for (const Step *step = checker->steps; step->op != END; step++) {
        int checks = step->op < SAME ? join(checker, step, filled, table[filled], &joined) : 0;
        if (step->op < SAME) {
            table[filled++] = kept;
            kept += checks == 0;
        }
        *out++ = checks == 0 ? *step : joined;
        step += checks;
    }
    out->op = END;
    checker->register_count = kept;
    visit_operands(checker, renumber, table);
}

int
fuse_steps(Checker *checker)
{
    /* A step that has been joined once may be joined again. */
    static void (*const passes[])(Checker *, int32_t *) = {drop_implied_presence, join_steps, join_steps};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(passes); i++) {
        int32_t *table = PyMem_Calloc(checker->register_count, sizeof(int32_t));
        if (table == NULL) {
            PyErr_NoMemory();
            return -1;
        }
        passes[i](checker, table);
        PyMem_Free(table);
    }
    return 0;
}
