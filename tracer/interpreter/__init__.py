"""Frames and instructions: moves the stack, and leaves meaning to `tracer.semantics`."""
