"""Models of `torch.distributed`. Importing a module registers its models."""
