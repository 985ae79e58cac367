"""Guards, and the sources that they check. The evaluator's program, messages and the stored form derive from them."""
