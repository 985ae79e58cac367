"""Models of torch's operators that take functions. Importing a module registers its models."""
