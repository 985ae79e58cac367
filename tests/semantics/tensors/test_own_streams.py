"""Draws from a `torch.Generator`, from NumPy's streams, and the draws of `random` that arrange a list."""

import random

import numpy as np
import torch

from differential import case, probe


@case(whole=True, compiles=1)
def test_a_generator_moves_on_and_the_default_one_does_not(jit):
    generator = torch.Generator().manual_seed(3)

    @jit
    def noisy(x):
        noise = torch.randn(x.shape, generator=generator).mul_(2) + torch.rand_like(x)
        return probe(x + noise)[torch.randperm(4, generator=generator)], torch.randint(9, (2,), generator=generator)

    return [noisy(torch.ones(4, 2)) for _ in range(3)], generator.get_state(), torch.rand(2)


@case(compiles=4)
def test_one_generator_under_two_names_and_the_default_one(jit):
    both = jit(lambda a, b: torch.rand(2) + torch.rand(2, generator=a) - torch.rand(2, generator=b))
    one, other = torch.Generator().manual_seed(1), torch.Generator().manual_seed(2)
    return [both(*pair) for pair in ((one, other), (one, one), (torch.default_generator, one))], one.get_state()


@case(compiles=3)
def test_draws_that_break_come_in_their_order(jit):
    @jit
    def sample(weights, generator):
        first = torch.rand(3, generator=generator)
        chosen = torch.multinomial(probe(weights + first), 1, generator=generator)
        generator.manual_seed(5)
        return chosen, torch.rand(3, generator=generator) * 2

    return sample(torch.ones(3), torch.Generator().manual_seed(1))


@case(whole=True, compiles=1)
def test_numpys_streams(jit):
    stream = np.random.default_rng(4)

    @jit
    def augment(x):
        share, noise = np.random.beta(0.4, 0.4), torch.from_numpy(np.random.randn(4)).float()
        return probe(x * share + noise) + stream.normal(scale=2.0) + np.random.normal() + stream.uniform(1, 2)

    return [augment(torch.ones(4)) for _ in range(5)], np.random.randn(), stream.random()


@case(compiles=5)
def test_numpys_streams_that_share_their_bits_or_are_seeded(jit):
    bits = np.random.PCG64(1)

    @jit
    def draw(x, a, b):
        first = np.random.rand()
        np.random.seed(7)
        return x * a.random() + b.random() + first - np.random.rand()

    pairs = [
        (np.random.default_rng(1), np.random.default_rng(2)),
        (np.random.Generator(bits), np.random.Generator(bits)),
    ]
    return [draw(torch.ones(2), *pair) for pair in pairs * 2]


@case(whole=True, compiles=1)
def test_numpy_draws_that_are_given_arrays(jit):
    rng, chances, means = np.random.default_rng(0), np.array([0.1, 0.2, 0.7]), np.zeros(2)

    @jit
    def augment(x):
        rows = np.random.choice(np.arange(1, 4), 2, replace=False)
        noise = rng.normal(means, 1.0) + rng.random(2, dtype=np.float32)
        return probe(x)[torch.from_numpy(rows)] + torch.from_numpy(noise) * int(rng.choice(3, p=chances))

    results = []
    for _ in range(5):
        results.append(augment(torch.arange(4.0)))
        chances[:], means[:] = chances[::-1].copy(), means + 10
    return results, rng.random(), np.random.rand()


@case(breaks=["unsupported-arguments"])
def test_a_numpy_draw_that_writes_to_an_array_or_reads_what_the_graph_wrote(jit):
    rng, buffer = np.random.default_rng(0), np.zeros(2)

    @jit
    def fill(x):
        before = probe(x) + torch.from_numpy(buffer)
        rng.random(2, np.float64, buffer)
        torch.from_numpy(buffer).add_(100)
        return before, rng.normal(buffer)

    return [fill(torch.ones(2)) for _ in range(3)], buffer


@case(whole=True, compiles=1)
def test_shuffling_and_sampling_numbers(jit):
    @jit
    def mix(x):
        weights = [0.1, 0.2, 0.7]
        random.shuffle(weights)
        low, high = random.sample(range(10), 2)
        return probe(x) * weights[0] + low - high * random.choices([0.5, 2.0], weights=(1, 3))[0]

    return [mix(torch.ones(2)) for _ in range(6)], random.random()


@torch.library.custom_op("tests::add_draws", mutates_args=())
def add_draws(x: torch.Tensor) -> torch.Tensor:
    return x + random.random() + np.random.rand()


add_draws.register_fake(torch.empty_like)


@case(breaks=["eager-kernel"])
def test_a_custom_operator_shares_the_streams(jit):
    before = jit(lambda x: (random.random(), np.random.rand(), add_draws(x)))
    after = jit(lambda x: (add_draws(x), random.random(), np.random.rand()))
    return [each(torch.zeros(())) for each in (before, after) * 2], random.random(), np.random.rand()


@case(compiles=4)
def test_a_stream_that_is_made_from_a_changing_seed(jit):
    run = jit(lambda x, seed: x + np.random.RandomState(seed).rand())
    return [run(torch.zeros(2), seed) for seed in range(3)]
