"""Python's object protocol: attributes, calls, operators, iteration and keys, written once for all objects."""
