"""Every way of stopping hangs up on the provider."""

import gc

import pytest
from support import PATIENCE, eventually, in_thread, interruptible_python, our_threads

import streamfold as sf
from streamfold.testing import ErrorReply, Reply, Stall

MOMENTS = {
    "headers": Stall(),
    "backoff": ErrorReply(503, headers={"retry-after": "100"}),
    "mid-stream": Reply("So far", Stall()),
}


def assert_hung_up(provider, moment="mid-stream"):
    assert moment == "backoff" or provider.requests[0].hung_up.wait(PATIENCE)
    assert len(provider.requests) == 1


@pytest.mark.parametrize("moment", MOMENTS)
def test_cancel_from_another_thread(serve, wire, moment):
    provider, statuses = serve(MOMENTS[moment]), []
    stream = provider.client(wire, on_status=statuses.append).stream("Hi")
    reading = in_thread(list, stream)
    eventually(
        {"headers": lambda: provider.requests, "backoff": lambda: statuses}.get(
            moment, lambda: stream.snapshot().text == "So far"
        )
    )
    stream.cancel()
    assert stream.snapshot().finish_reason == reading.result(PATIENCE)[-1].reason == "cancelled"
    assert_hung_up(provider, moment)
    with pytest.raises(sf.StreamCancelledError) as caught:
        stream.result()
    assert caught.value.response.text == ("So far" if moment == "mid-stream" else "")
    eventually(lambda: not our_threads())


@pytest.mark.parametrize("way", ["break", "exception", "with", "drop", "cancel"])
@pytest.mark.in_turns("wire")
def test_leaving_early(serve, wire, way):
    provider = serve(Reply("One", Stall()))
    stream = provider.client(wire, allow_partial=True).stream("Hi")
    if way == "break":
        for _ in stream.iter_text():
            break
    elif way == "exception":
        with pytest.raises(ZeroDivisionError):
            for _ in stream.iter_text():
                raise ZeroDivisionError
    else:
        texts = stream.iter_text()
        next(texts)
        if way == "drop":
            del texts
        elif way == "cancel":
            in_thread(stream.cancel).result()
        else:
            with stream:
                pass
    assert_hung_up(provider)
    assert (stream.result().text, stream.result().finish_reason) == ("One", "cancelled")


def test_a_stream_cancelled_before_it_is_read_sends_nothing(serve):
    provider = serve()
    stream = provider.client().stream("Hi")
    stream.cancel()
    assert [chunk.reason for chunk in stream] == ["cancelled"] and provider.requests == []


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.any_one("wire")
def test_ctrl_c_in_a_real_process(serve, wire, moment):
    provider = serve(MOMENTS[moment])
    code = """
        import signal, sys, time, streamfold
        signal.signal(signal.SIGINT, signal.default_int_handler)
        _, wire, url = sys.argv
        client = streamfold.Client(f"{wire}:m", base_url=url, api_key="", on_status=lambda _: print("ready"))
        stream = client.stream("Hi")
        try:
            for text in stream.iter_text():
                if text == " far":
                    print("ready")
        except KeyboardInterrupt:
            print(stream.snapshot().finish_reason, repr(stream.snapshot().text))
            time.sleep(60)  # so that the hang-up is not the exit's doing
    """
    with interruptible_python(code, wire, provider.url) as (process, press_ctrl_c):
        eventually(lambda: provider.requests)
        assert moment == "headers" or process.stdout.readline() == "ready\n"
        press_ctrl_c()
        assert process.stdout.readline() == f"cancelled {'So far' * (moment == 'mid-stream')!r}\n"
        assert_hung_up(provider, moment)


def test_dropping_the_object_that_owns_a_stream_and_its_callback(serve):
    provider = serve(MOMENTS["mid-stream"])

    class View:
        def __init__(self):
            self.texts = provider.client(on_status=self.show).stream("Hi").iter_text()

        def show(self, status): ...

    assert next(View().texts) == "So"
    gc.collect()
    assert_hung_up(provider)
