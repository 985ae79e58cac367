"""Architectures from third-party libraries, with small configs: `python -m benchmarks.architectures`."""
