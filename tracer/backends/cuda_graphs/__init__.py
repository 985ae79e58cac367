"""What a compiled graph needs in order to be replayed as a CUDA graph."""
