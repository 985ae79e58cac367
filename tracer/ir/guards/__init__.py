"""Guards, and the sources that they check. The evaluator, the messages and the form on disk derive from these."""
