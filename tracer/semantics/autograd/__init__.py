"""Models of autograd: a tensor's autograd state, backward passes, `autograd.Function` and checkpoints."""
