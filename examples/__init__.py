"""Programs to trace. Run one from the checkout, as in `python -m examples.gpt`."""
