"""Times models at their real widths beside eager mode, torch.compile, ONNX Runtime and the hardware's limit."""
