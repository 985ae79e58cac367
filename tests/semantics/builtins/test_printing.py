"""Output, logging and warnings show what plain Python would, and in its order."""

import contextlib
import logging
import sys
import warnings

from pieces import vec

from differential import case, probe


@case(whole=True)
def test_print_shows_the_value_of_that_moment(jit):
    @jit
    def f(x):
        y, notes = probe(x), ["a"]
        print("before", y, notes)
        y.mul_(2)
        notes.append("b")
        print(y, notes, sep=" | ", end="!\n")
        return probe(y)

    return f(vec()), f(-vec())


@case(whole=True, compiles=1)
def test_print_of_a_formatted_loss(jit):
    @jit
    def f(x):
        loss = probe(x).square().mean()
        print(f"loss {loss.item():.3f} for {tuple(x.shape)}")
        return probe(loss)

    return [f(vec() * k) for k in range(4)]


@case(whole=True)
def test_logging_follows_the_current_level(jit):
    logger = logging.getLogger("tests.printing")
    logger.handlers, logger.propagate = [logging.StreamHandler(sys.stdout)], False

    @jit
    def f(x):
        y = probe(x) + 1
        logger.info("y is %s", y)
        logger.warning("%d rows", len(y))
        return probe(y)

    results = []
    for level in (logging.WARNING, logging.INFO, logging.ERROR):
        logger.setLevel(level)
        results.append(f(vec()))
    return results


@case(whole=True)
def test_warning_on_every_call(jit):
    @jit
    def f(x):
        x = probe(x)
        warnings.warn("old argument", FutureWarning)
        return probe(x) + 1

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = f(vec()), f(vec())
    return results, [w.category.__name__ for w in caught if str(w.message) == "old argument"]


class Transcript:
    def __init__(self):
        self.parts = []

    def write(self, text):
        self.parts.append(text)


@case(whole=True)
def test_print_to_a_stream_of_the_programs_own(jit):
    @jit
    def f(x):
        with contextlib.redirect_stdout(Transcript()) as transcript:
            print("mean", probe(x).mean(), sep=": ")
        print(1, file=transcript, end="")
        return len(transcript.parts), transcript.parts

    return f(vec())


@case(whole=True)
def test_standard_output_is_replaced_between_calls(jit):
    transcript = Transcript()

    @jit
    def f(x):
        print("step")
        return probe(x) * len(transcript.parts)

    before = f(vec())
    with contextlib.redirect_stdout(transcript):
        return before, f(vec())


@case(whole=True)
def test_writing_to_standard_output(jit):
    @jit
    def f(x):
        count = sys.stdout.write(f"loss {probe(x).sum().item():.2f}\r")
        sys.stdout.flush()
        print(count)

    return f(vec()), f(-vec())


@case(whole=True)
def test_log_record_names_the_users_line(jit):
    logger = logging.getLogger("tests.lines")
    logger.handlers, logger.propagate = [logging.StreamHandler(sys.stdout)], False
    logger.handlers[0].setFormatter(logging.Formatter("%(funcName)s:%(lineno)d %(message)s"))
    adapter = logging.LoggerAdapter(logger, {})

    @jit
    def f(x):
        logger.warning("directly")
        adapter.warning("through an adapter: %s", probe(x))

    return f(vec())


@case(breaks=["unsupported-arguments"])
def test_the_effects_of_the_programs_own_handler_are_seen(jit):
    seen = []

    class Collect(logging.Handler):
        def emit(self, record):
            seen.append(record.getMessage())

    logger = logging.getLogger("tests.collected")
    logger.handlers, logger.propagate = [Collect()], False
    logger.setLevel(logging.INFO)

    @jit
    def f(x):
        logger.debug("not enabled")
        logger.info("step %d", len(seen))
        return probe(x) * len(seen)

    return f(vec()), f(vec()), seen
