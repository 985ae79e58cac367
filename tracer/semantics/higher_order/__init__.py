"""Models of the parts of torch that take a function: `torch.func`, `cond` and `while_loop`."""
