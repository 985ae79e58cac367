"""The commands of `tracer`. None imports torch until it needs it."""
