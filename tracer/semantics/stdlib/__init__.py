"""Models of the standard library's native parts. Its Python parts are traced like any other code."""
