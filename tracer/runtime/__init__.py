"""What runs on every call: the frame hook, the guard evaluator, the driver and the caches."""
