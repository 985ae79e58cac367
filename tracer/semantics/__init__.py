"""What operations mean: Python's object protocol, and the models that run in place of native functions."""
