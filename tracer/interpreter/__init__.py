"""The bytecode interpreter. It runs frames and instructions, and leaves what operations mean to `tracer.semantics`."""
