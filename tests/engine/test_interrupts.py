"""Ctrl-C, and `cancel()` in a signal handler, at every point of a call.

Python runs a signal's handler as a function begins or a C function returns. A profile hook sees those points.
"""

import pytest
from support import run_python

# The engine of an async stream runs on another thread, and asyncio's own code is not safe under Ctrl-C.
FILES = {
    "sync": (r"/_engine/|/_client/st|/(threading|queue|cookiejar|connectionpool|_collections)\.py", r"\.py"),
    "async": ("/_surfaces/|/_engine/|/_client/st", "/streamfold/"),
}
PROGRAM = """
    import asyncio, faulthandler, functools, inspect, itertools, logging, os, re, signal, sys, threading
    from concurrent.futures import ThreadPoolExecutor
    import streamfold as sf
    from streamfold.testing import *

    way, kind, files = sys.argv[1:]
    logging.disable()  # logging's own locks are not safe under Ctrl-C

    is_chosen = functools.cache(lambda path: re.search(files, path.replace(os.sep, "/")))
    RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

    def answer(request):
        if b"stall" in request.body:
            return Reply("Half", Stall())
        return ErrorReply(503) if b"busy" in request.body and next(tries) == 0 else "Whole"

    def read(stream):
        if kind == "sync":
            return stream.result()
        loop = asyncio.new_event_loop()
        try:
            return loop.run_until_complete(stream.result())
        finally:
            stream.cancel()
            loop.close()

    def hook(frame, event, argument):
        global fired
        code = frame.f_code
        if not is_chosen(code.co_filename):
            return
        # Unlike a real signal, an error from this hook would skip a resumed generator's finally blocks.
        if event == "c_return" or (event == "call" and not code.co_flags & RESUMABLE):
            point = id(code), frame.f_lasti, id(frame.f_back.f_code)
            if point in seen:
                return
            seen.add(point)
            fired = True
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

    provider = ScriptedProvider(answer)
    options = {"retry": sf.Retry(delay=0.0001), "allow_partial": True}
    client = (provider.client if kind == "sync" else provider.async_client)(**options)
    handlers = {"ctrl-c": signal.default_int_handler, "cancel": lambda *_: stream.cancel()}
    signal.signal(signal.SIGINT, handlers[way])
    other_thread, seen, fired, tries = ThreadPoolExecutor(1), set(), True, itertools.count()
    read(client.stream("busy"))  # so that everything is imported
    while fired:
        faulthandler.dump_traceback_later(20, exit=True)
        fired, tries, stream = False, itertools.count(), client.stream("busy")
        try:
            sys.setprofile(hook)
            response = read(stream)
            sys.setprofile(None)
            assert response.finish_reason == "cancelled" or response.text == "Whole", response
        except KeyboardInterrupt:
            pass
        # A lock that this thread still holds would stop another.
        check = other_thread.submit(read, client.stream("Hi", max_retries=0))
        assert check.result().text == "Whole"
    stalled = client.stream("stall", stall_hints=sf.Timeouts(idle=0.1))
    assert other_thread.submit(read, stalled).result().error.clock == "idle"
    while any(thread.name.startswith("streamfold") for thread in threading.enumerate()):
        threading.Event().wait(0.01)
    print(len(seen))
"""


@pytest.mark.parametrize("kind", ["sync", "async"])
@pytest.mark.parametrize("way", ["ctrl-c", "cancel"])
def test_nothing_stays_locked_or_running(way, kind, request):
    """By default only the files that hold locks or sockets are interrupted, and with --soak all of them."""
    quick, thorough = FILES[kind]
    assert int(run_python(PROGRAM, way, kind, thorough if request.config.option.soak else quick)) > 30
