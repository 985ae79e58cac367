"""What differs between versions of CPython: decodes bytecode, and makes frames that CPython will run."""
