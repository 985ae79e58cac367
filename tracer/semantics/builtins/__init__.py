"""Models of the builtins: `dict`, `print`, `isinstance`, generators, exceptions and the rest."""
