"""Models of the standard library. Importing a module registers its models."""
