"""Times the tracer beside `torch.compile`. Run it as `python -m benchmarks.speed`."""
