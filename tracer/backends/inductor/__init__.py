"""The `inductor` backend. Importing the package, its `options` or its `stored_code` imports no compiler."""
