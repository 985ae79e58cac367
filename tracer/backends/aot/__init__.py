"""What the backends that go through AOTAutograd share, and the `aot_eager` backend itself."""
