"""What the tests of the language are made of."""

import torch

from differential import probe


def vec():
    return torch.tensor([1.0, -2.0, 3.0])


def fold(x):
    """Captured work on both sides of a break."""
    x = probe(x) + 1
    if x.sum() > 0:
        return probe(x) * -0.5
    return probe(x) * -2


def outcome(function, *args):
    """The result, or the exception."""
    try:
        return function(*args)
    except Exception as error:
        return error
