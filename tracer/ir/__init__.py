"""What a trace is made of, as plain records that the tracer writes and the backends read."""
