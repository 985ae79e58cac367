"""What differs between versions of torch: tests for a version, and tables of its private names."""
