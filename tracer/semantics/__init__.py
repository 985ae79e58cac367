"""What operations mean: Python's object protocol, and models of what is written in C."""
