"""Dispatch: the frame hook, the guard evaluator, and the driver that runs one segment after another."""
