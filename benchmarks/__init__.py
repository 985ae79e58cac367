"""Measurements beside `torch.compile`. Run one from the checkout, as in `python -m benchmarks.speed`."""
