"""Simulates a signal that arrives during a function call, at any point where Python could run its handler."""

import gc
import inspect
import itertools
import sys


def run_with_handler(call, point, handler):
    """Runs `call`, and interrupts it with `handler` at point number `point`. Returns whether `call` got that far.

    The points are where CPython runs signal handlers: the start of a function, and the return from a C function.
    """
    points, reached = itertools.count(), []

    def profile(frame, event, _):
        is_start = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
        if (is_start or event == "c_return") and frame.f_code.co_filename != __file__ and next(points) == point:
            sys.setprofile(None)
            reached.append(point)
            handler()

    gc.disable()  # other tests' finalizers would be counted as part of `call`
    sys.setprofile(profile)
    try:
        call()
    finally:
        sys.setprofile(None)
        gc.enable()
    return bool(reached)


def interrupt_everywhere(call, kind=KeyboardInterrupt):
    """Reruns `call` until it completes, interrupting each run one point further in. Yields after each interrupt."""
    interrupt = kind("from a signal handler")

    def handler():
        raise interrupt

    for point in itertools.count():
        try:
            reached = run_with_handler(call, point, handler)
        except kind as caught:
            assert caught is interrupt
            interrupt.__traceback__ = None
        else:
            assert not reached, f"the interrupt at point {point} was swallowed"
            assert point > 2
            return
        yield point
