"""`flex_attention` and `scan` stay in the graph."""

import pytest
import torch
from torch._higher_order_ops.scan import scan
from torch._inductor.cpu_vec_isa import pick_vec_isa
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from differential import case, compare_scenario, probe

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")


def operands():
    return [torch.randn(1, 2, 160, 16) for _ in range(3)]


def windowed(jit):
    slopes, documents = torch.rand(2), torch.arange(160) // 50

    @jit
    def attend(q, k, v, width):
        def is_visible(batch, head, i, j):
            return (j <= i) & (i - j < width) & (documents[i] == documents[j])

        mask = create_block_mask(is_visible, None, None, 160, 160, device="cpu")
        return flex_attention(q.sin(), k, v, lambda score, b, h, i, j: score - slopes[h] * (i - j), mask) * 2

    with torch.no_grad():
        first = attend(*operands(), 40)
        slopes.mul_(2)
        return first, attend(*operands(), 40)


@pytest.mark.parametrize("options", [{}, {"backend": "inductor"}], ids=["uncompiled", "inductor"])
def test_a_mask_that_is_made_in_the_graph_and_closures_over_tensors(options):
    if options and not pick_vec_isa():
        pytest.skip("Inductor's kernel needs vector instructions")
    capture = compare_scenario(windowed, 1e-4, **options)
    assert capture.is_whole and not capture.recompiles, capture


@case(breaks=["inner-function"])
def test_a_score_function_that_draws_is_left_to_torch(jit):
    @jit
    def attend(x):
        try:
            return flex_attention(probe(x), x, x, lambda score, *at: score + torch.rand(()))
        except RuntimeError as error:
            return type(error)

    return attend(torch.randn(1, 1, 4, 8))


@case(whole=True)
def test_scan_backwards_along_another_dimension_with_trees(jit):
    weight = torch.randn(3, requires_grad=True)

    def cell(state, x):
        hidden = (weight * state["h"] + x[0] * x[1]).tanh()
        return {"h": hidden}, (hidden * 2, hidden.sum())

    run = jit(lambda a, b: scan(cell, {"h": torch.zeros(3)}, (a, b), dim=1, reverse=True))
    last, (doubled, sums) = run(torch.randn(3, 5), torch.randn(3, 5))
    (doubled.sum() + sums.sum()).backward()
    # Torch 2.11's own `scan` gets the gradient of a closure wrong.
    return last["h"].detach().clone(), doubled.detach().contiguous(), torch.__version__ >= "2.13" and weight.grad
