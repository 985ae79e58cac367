"""Models of NumPy. Importing a module registers its models."""
