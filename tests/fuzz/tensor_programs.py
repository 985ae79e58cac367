"""Generates straight-line tensor programs, full of views and in-place operators, which are what compilers get wrong.

They also reduce, draw, and pass through small dtypes. All else is in float64, so that rounding never tips a comparison.
All of `a` to `d` are square matrices of one size. `w` is a parameter, `f` a float, `i` an int and `k` a permutation.
"""

import random
import re

RULES = {
    "name": ["a", "b", "c", "d"],
    "view": [
        *("<name>", "<name>", "<name>", "<view>.t()", "<view>[:]", "<view>.detach()", "<view>[None][0]", "<view>.mT"),
        *("<view>.contiguous()", "<view>.reshape(-1).view(n, n)", "<view>.to(torch.float64)", "<view>.view_as(a)"),
    ],
    "part": [
        *("<view>[0]", "<view>[i]", "<view>[:, i]", "<view>[1:]", "<view>[::2, :i]", "<view>.diagonal()"),
        *("<view>.narrow(1, i, 1)", "<view>.chunk(2)[1]", "<view>.unbind(1)[1]", "<view>.unfold(0, 2, 2)", "<view>"),
        *("<view>.expand(2, n, n)[1]", "<view>.as_strided((2, 2), (n, 1))", "<view>.split([1, n - 1], 1)[1]"),
    ],
    "any": ["<view>", "<view>", "<new>", "w"],
    "number": ["f", "i", "2", "0", "1", "-0.5", "(f * i)", "n", "<view>.detach().amax().item()"],
    "mask": ["(<any> > <number>)", "(<any> <= <any>)", "torch.eye(n, dtype=torch.bool)"],
    "new": [
        *("(<any> + <any>)", "(<any> * <any>)", "(<any> - <number>)", "(<any> * <number>)", "(<any> @ <any> / 4)"),
        *("<any>.clone()", "<any>.neg()", "<any>.relu()", "<any>.flip(0)", "<any>.roll(i, 1)", "<any>.triu(i)"),
        *("<any>.cumsum(1)", "<any>.softmax(0)", "<any>.sort(0).values", "<any>[k]", "<any>[:, k]"),
        *("torch.where(<mask>, <any>, <any>)", "<any>.masked_fill(<mask>, <number>)", "<any>.index_add(0, k, <any>)"),
        *("torch.zeros_like(<any>)", "torch.ones_like(<any>)", "torch.full_like(<any>, <number>)", "<mask>.double()"),
        *("torch.cat([<any>[:1], <any>[1:]])", "torch.stack([<any>, <any>]).sum(0)", "<any>[i].repeat(n, 1)"),
        *(
            "(<any> - <any>.mean(1, keepdim=True))",
            "torch.addmm(<any>, <any>, <any>, alpha=0.25)",
            "<any>.clamp(-1, f)",
        ),
        *("F.pad(<any>, (1, -1))", "F.linear(<any>, w, <any>[0])", "<any>.gather(1, k.expand(n, n))"),
        *("torch.diag(<any>[0])", "<any>.add(<any>, alpha=<number>)", "<any>.lerp(<any>, 0.5)"),
        *("torch.rand_like(<any>)", "F.dropout(<any>, 0.5)", "<any>[torch.randperm(n)]", "<any>.sigmoid().bernoulli()"),
        *("<small>.double()", "<small>.double()", "<half>.double()", "(<any> + <reduced>)", "(<any> * <reduced>)"),
        *("<view>.as_strided((n, n), (1, n)).clone()", "torch.cat([<name>, <new>], 1).softmax(1)[:, :n].clone()"),
    ],
    "reduced": [
        *("<any>.sum(0)", "<any>.amax(1, keepdim=True)", "<any>.tanh().amin(0)", "<any>.max(1).values", "<any>.mean()"),
        *("<any>.var(1)", "<any>.logsumexp(0)", "<small>.sum(1)", "<small>.amin(0)", "<small>.max()", "<mask>.any(1)"),
        *("<small>.argmax(1)", "<small>.argmin()", "<mask>.sum(0)", "<mask>.max(0).indices", "<half>.amax(0)"),
        *("<any>.flatten()[1:].flip(0)[:n]", "<small>.cumsum(0)[-1]", "<any>.repeat_interleave(2, 1)[:, 1:-1].sum(1)"),
    ],
    "integers": ["torch.uint8", "torch.int8", "torch.int16", "torch.int32"],
    "small": [
        *("(<any>.detach().clamp(-9, 9) * 29.3 + 0.01).long().to(<integers>)", "<mask>.to(<integers>)", "(-<small>)"),
        *("(<small> + <small>)", "(<small> * 3)", "<small>.abs()", "(<small> // 3)", "(<small> % 5)", "(<small> >> 1)"),
        *("(<small> - i)", "(~<small>)", "<small>.t()", "torch.maximum(<small>, <small>)", "<small>.clamp(1, 100)"),
        *("torch.where(<mask>, <small>, 7)", "(torch.arange(n).to(<integers>) * 50 + <small>)", "<small>.flip(1)"),
    ],
    "half": [
        *("<any>.detach().float().half()", "<any>.detach().float().bfloat16()", "(<half> * <half>)", "<half>.t()"),
        *("(<half> + <half>)", "(<half> * 3)", "<half>.clamp(max=f)", "<small>.bfloat16()", "(<half> % 1.5)"),
    ],
    "statement": [
        *("<name> = <new>", "<name> = <new>", "<name> = <view>", "<name>, <name> = <view>, <view>"),
        *("<name> += <new>", "<name> *= <number>", "<view>.copy_(<new>)", "<view>.sub_(<new>, alpha=<number>)"),
        *("<part>.zero_()", "<part>.add_(<number>)", "<part>.fill_(<number>)", "<part>.mul_(<new>.mean())"),
        *("<part>.clamp_(-1, 1)", "<part>.neg_()", "<view>[i] = <new>[0]", "<view>[k] = <new>", "<view>.tril_()"),
        *("<view>[<mask>] = <number>", "<view>[:, 1:] += <new>[:, :-1]", "<view>.masked_fill_(<mask>, 1)"),
        *("<view>.index_add_(1, k, <new>)", "<view>.scatter_(0, k.expand(n, n), <new>)", "<view>.fill_diagonal_(f)"),
        *("<view>.addcmul_(<new>, <new>, value=f)", "<view>.addmm_(<new>, <new>, beta=0.5)", "<view>.cumsum_(0)"),
        *(
            "torch.add(<new>, <new>, out=<name>)",
            "with torch.no_grad(): torch._foreach_add_([<view>, <view>], [<new>, <new>])",
        ),
        *(
            "with torch.no_grad(): torch._foreach_mul_([<name>, <name>], f)",
            "<name> = <any>[0].expand(n, n) * 1",
            "<name> = <new>.t_()",
        ),
        *("with torch.no_grad(): <name> = <new>", "with torch.no_grad(): <part>.add_(1)", "tracer.graph_break()"),
        *("with torch.no_grad(): <name> = <view>", "with torch.no_grad(): tracer.graph_break()"),
        *("if <any>.sum() > 0: <name> = <new>", "<name> = w.t() if i else w * 1"),
    ],
}
_LEAVES = {
    **{"view": "<name>", "any": "<name>", "new": "(<name> + 1)", "number": "f"},
    **{
        "small": "(<name>.detach().clamp(-9, 9) * 13.7 + 0.01).long().to(<integers>)",
        "half": "<name>.detach().float().half()",
    },
}
_HOLE = re.compile(r"<(\w+)>")
_DEPTH = 4


def write_tensor_program(seeds, name="program"):
    lines = ["n, c, d = len(a), a + 1, b * 2", *(_expand("statement", _DEPTH, random.Random(seed)) for seed in seeds)]
    return "\n    ".join([f"def {name}(a, b, w, f, i, k):", *lines, "return a, b, c, d\n"])


def _expand(kind, depth, choices):
    rule = _LEAVES[kind] if depth <= 1 and kind in _LEAVES else choices.choice(RULES[kind])
    return _HOLE.sub(lambda hole: _expand(hole[1], depth - 1, choices), rule)
