"""Models of `torch.distributed`: collectives, DTensor, DDP and FSDP."""
