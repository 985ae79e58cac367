"""Architectures from third-party libraries, with small configs: `python -m benchmarks.architectures`."""

from benchmarks.architectures import hugging_face, others
from benchmarks.architectures.catalogue import CATALOGUE

__all__ = ["CATALOGUE", "hugging_face", "others"]
