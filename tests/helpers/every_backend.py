"""Makes tests of scenarios that AOTAutograd has to trace through, too."""

from differential import compare_scenario


def whole(scenario=None, *, compiles=None, backend="aot_eager", **options):
    """The scenario runs with no break, both as its graphs are and through a backend that compiles them."""
    if scenario is None:
        return lambda scenario: whole(scenario, compiles=compiles, backend=backend, **options)

    def test():
        capture = compare_scenario(scenario, **options)
        assert capture.is_whole, capture
        assert compiles is None or capture.compilations <= compiles, capture
        compiled = compare_scenario(scenario, backend=backend, fullgraph=True, **options)
        assert not compiled.fallbacks, compiled

    test.__name__, test.__doc__, test.__module__ = scenario.__name__, scenario.__doc__, scenario.__module__
    return test


def outcome(function, *args, **kwargs):
    """The result, or the error."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        return error
