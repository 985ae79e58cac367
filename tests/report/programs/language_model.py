"""A small Llama from transformers, with a branch on a tensor's value after it."""

import torch
import transformers

import tracer

torch.manual_seed(0)
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "vocab_size": 128}
model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=4, **sizes)).eval()


@tracer.trace
@torch.no_grad()
def next_token(tokens, threshold):
    logits = model(tokens, use_cache=False).logits[:, -1]
    chances = logits.mul_(4).softmax(-1)
    if (
        threshold is not None
        and threshold < 1
        and chances.amax(-1).mean()
        > threshold
    ):  # fmt: skip
        return chances.argmax(-1)
    return tokens[:, -1]


for _ in range(30):
    next_token(torch.randint(128, (2, 8)), 0.9)
