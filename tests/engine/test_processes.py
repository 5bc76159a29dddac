"""Processes that are short of file descriptors, or that gevent has patched."""

import threading

import pytest
from support import PATIENCE, run_python, start_python, windows_lacks

from streamfold.testing import Reply, Stall

LIMITED = """
    import asyncio, resource, sys, streamfold as sf
    from streamfold.aio import AsyncClient

    retry = sf.Retry(delay=0.05, max_delay=0.1, max_retries=1000)
    client = AsyncClient("openai-chat:m", base_url=sys.argv[1], retry=retry, on_status=print)

    async def main():
        resource.setrlimit(resource.RLIMIT_NOFILE, (24, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        return await client.map(["Hi"] * 40, concurrency=40, progress=False)

    sys.exit(any(response.text != "One two" for response in asyncio.run(main())))
"""


@windows_lacks("limit on descriptors")
@pytest.mark.parametrize("tls", [False, True])
def test_more_streams_than_file_descriptors_take_turns(serve, authority, tls):
    ran_out = threading.Event()
    reply = Reply("One", lambda: ran_out.wait(PATIENCE), " two")
    provider = serve(reply, tls=authority.server if tls else None)
    with start_python(LIMITED, provider.url, fresh=True) as process:  # an import needs a descriptor too
        first_status = process.stdout.readline()
        ran_out.set()
        _, errors = process.communicate()
    assert "ulimit -n" in first_status and (process.returncode, errors) == (0, "")


@pytest.mark.parametrize("patched", ["first", "after a call"])
def test_gevent(serve, authority, patched):
    """`gunicorn -k gevent --preload` imports the application, and then forks and patches."""
    code = """
        import sys
        from gevent import monkey
        if sys.argv[2] == "first":
            monkey.patch_all()
        import gevent, threading, streamfold as sf

        client = sf.Client("openai-chat:m", base_url=sys.argv[1])
        client.complete("Hi")
        if sys.argv[2] != "first":
            client.close()
            for thread in threading.enumerate()[1:]:
                thread.join()
            monkey.patch_all()

        def ask(prompt, **timeouts):
            response = sf.fold(client.stream(prompt, stall_hints=sf.Timeouts(**timeouts)).events())
            return response.text, response.finish_reason

        stopped = client.stream("stall")
        jobs = [gevent.spawn(sf.fold, stopped.events()), gevent.spawn(ask, "stall", idle=0.3)]
        jobs += [gevent.spawn(ask, "Hi") for _ in range(3)]
        gevent.joinall(jobs[1:], raise_error=True)
        stopped.cancel()
        print(jobs[0].get().finish_reason, *(job.value for job in jobs[1:]))
    """
    provider = serve(
        lambda request: Reply("Half", Stall()) if b"stall" in request.body else "Whole", tls=authority.server
    )
    expected = "cancelled ('Half', 'interrupted')" + " ('Whole', 'stop')" * 3
    assert run_python(code, provider.url, patched, fresh=True).strip() == expected
