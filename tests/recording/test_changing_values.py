"""A value or a length that is new on every call costs a bounded number of compilations."""

import collections

import torch
from pieces import fold, vec
from torch import nn

from differential import case, probe


@case(compiles=8, breaks={"tensor-branch"})
def test_loop_stores_under_its_counter(jit):
    @jit
    def f(x):
        outputs = [None] * 40
        for step in range(40):
            x = fold(x)
            outputs[step] = x
        return outputs

    return f(vec())


@case(whole=True)
def test_store_under_a_changing_index_is_seen_by_later_reads(jit):
    @jit
    def f(x, items, index):
        items[index] = probe(x)
        items.append(0)
        return items[1], items[-2], len(items)

    return [f(vec(), [1, 2, 3], index) for index in (0, 1, 2, -1, 1)]


@case(compiles=6, breaks={"tensor-branch"})
def test_loop_indexes_layers(jit):
    layers = [nn.Linear(3, 3) for _ in range(20)]

    @jit
    def f(x):
        for index in range(len(layers)):
            x = layers[index](probe(x))
            if x.isnan().any():
                break
        return x

    return f(vec())


@case(compiles=8, breaks={"tensor-branch"})
def test_work_list_grows_and_shrinks(jit):
    @jit
    def f(x):
        pending, count = [(x, 0)], 0
        while pending:
            y, depth = pending.pop()
            count += 1
            if probe(y).abs().sum() > 0 and depth < 5:
                pending.extend([(y / 2, depth + 1), (y / 3, depth + 1)])
        return count

    return f(vec())


@case(compiles=8, breaks={"tensor-branch"})
def test_queue_grows_at_one_end_and_shrinks_at_the_other(jit):
    @jit
    def f(x):
        queue, count = collections.deque([x]), 0
        while queue and count < 40:
            y = queue.popleft()
            count += 1
            if probe(y).abs().sum() > 0:
                queue.extend([y * 0.9, y * 1.1, y])
                queue.pop()
        return count, len(queue)

    return f(vec())


@case(compiles=24)
def test_tuple_grows_in_a_loop(jit):
    @jit
    def f(x):
        outputs = ()
        for _ in range(40):
            x = fold(x)
            outputs += (x,)
        return outputs

    return f(vec())


@case(whole=True, compiles=5)
def test_tail_of_a_growing_history(jit):
    history = []

    @jit
    def f(x):
        history.append(probe(x).sum())
        return torch.stack(history[-3:]).mean()

    return [f(vec() * scale) for scale in range(40)]


@case(compiles=16, breaks={"changing-value"})
def test_whole_of_a_growing_history(jit):
    window = collections.deque(maxlen=50)

    @jit
    def f(x):
        window.append(probe(x).sum())
        return probe(x) * sum(window)

    return [f(vec() * scale) for scale in range(40)]


@case(compiles=32)
def test_loop_over_a_growing_history(jit):
    history = []

    @jit
    def f(x):
        history.append(x)
        for earlier in history:
            x = probe(x) + earlier
        return x

    return [f(vec()) for _ in range(40)]


@case(compiles=22)
def test_inner_loop_gets_longer(jit):
    @jit
    def f(x):
        for length in range(40):
            for _ in range(length):
                x = probe(x) + 1
                if x.sum() > 0:
                    break
        return x

    return f(vec())


@case(compiles=4)
def test_traced_generator_counts_on(jit):
    @jit
    def stream(x):
        step = 0
        while True:
            x = probe(x) + step
            step += 1
            yield x

    return [item for item, _ in zip(stream(vec()), range(40))]
