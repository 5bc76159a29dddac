"""`streamfold demo`: the real client against the scripted provider."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from typing import Any

from ..._client.client import Client
from ..._client.display.terminal import TerminalView
from ..._vocabulary.blocks import Reasoning
from ..._vocabulary.chunks import BlockEnd, ReasoningDelta, Restart
from ..._vocabulary.errors import PartialResponseError
from ..._vocabulary.settings import Retry, Timeouts
from ...testing import CallTool, Cut, ErrorReply, Reply, ScriptedProvider, Stall, Think

_PACE = 0.025
_SKY = (
    "Air scatters short wavelengths of sunlight far more than long ones, "
    "so blue light reaches your eyes from every part of the sky."
)
_BOLD, _DIM, _YELLOW = "1", "2", "33"


def _styled(style: str, text: str) -> str:
    return f"\x1b[{style}m{text}\x1b[0m" if sys.stdout.isatty() and not os.environ.get("NO_COLOR") else text


class _DemoView(TerminalView):
    """Also shows reasoning and restarts."""

    def __init__(self) -> None:
        super().__init__(sys.stdout, sys.stdout)
        self._thinking = False

    def note(self, item: Any) -> None:
        if isinstance(item, ReasoningDelta):
            print(
                _styled(_DIM, item.text if self._thinking else f"thinking: {item.text}"), end="", flush=True
            )
            self._thinking = True
        elif isinstance(item, BlockEnd) and isinstance(item.block, Reasoning):
            print()
            self._thinking = False
        elif isinstance(item, Restart):
            self.say("restart: only reasoning had arrived, so asking again is harmless")
        else:
            super().note(item)

    def say(self, note: object) -> None:
        self.end_line()
        print(_styled(_YELLOW, f"[{note}]"), flush=True)

    def show(self, items: Iterable[Any]) -> None:
        for item in items:
            self.note(item)
        self.end_line()


def _client(provider: ScriptedProvider, host: str, view: _DemoView) -> Client:
    return provider.client(host, retry=Retry(10), timeouts=Timeouts(idle=1), on_status=view.say)


def _recovery(view: _DemoView) -> None:
    thought = "Sunlight holds every colour, and small molecules scatter"
    with ScriptedProvider(
        ErrorReply(529, "Overloaded"),
        Reply(Think(thought), Cut(), pace=_PACE),
        Reply(Think(f"{thought} blue the most."), _SKY, pace=_PACE),
    ) as provider:
        stream = _client(provider, "anthropic", view).stream("Why is the sky blue?")
        view.show(stream)
        view.say(f"finished with {stream.result().finish_reason!r} after {len(provider.requests)} requests")


def _stall(view: _DemoView) -> None:
    with ScriptedProvider(
        Reply("To reset the router, first hold down the", Stall(pings=0.2), pace=_PACE)
    ) as provider:
        try:
            view.show(_client(provider, "openai-chat", view).stream("How do I reset the router?"))
        except PartialResponseError as error:
            view.say(f"PartialResponseError: {error}")
            view.say(
                f"{len(provider.requests)} request: text had been shown, so it is kept and not sent again"
            )


def _tools(view: _DemoView) -> None:
    def to_fahrenheit(celsius: float) -> float:
        """Convert a temperature."""
        return celsius * 9 / 5 + 32

    with ScriptedProvider(
        Reply(CallTool("to_fahrenheit", '{"celsius": 2', closed=False), Cut(), pace=_PACE),
        Reply(CallTool("to_fahrenheit", {"celsius": 25}), pace=_PACE),
        Reply("25 degrees Celsius is 77 degrees Fahrenheit.", pace=_PACE),
    ) as provider:
        run = _client(provider, "openai", view).run("What is 25 C in Fahrenheit?", tools=[to_fahrenheit])
        view.show(item for item in run if not isinstance(item, Restart))


def _resume(view: _DemoView) -> None:
    with ScriptedProvider(
        Reply("Bring the water to a boil, add the pasta and stir it on", Cut(), pace=_PACE),
        ErrorReply(400, "This model does not support assistant message prefill."),
        Reply("add the pasta and stir it once. Taste it after eight minutes.", pace=_PACE),
    ) as provider:
        stream = _client(provider, "anthropic", view).stream("How do I cook pasta?", resume=True)
        view.show(stream)
        view.say(f"one answer, with the repeated words dropped: {stream.result().text}")


def run_demo() -> None:
    print("This is the real client against a scripted provider on loopback: no model, key or network.")
    scenes = {
        "1. An overload, then a cut during reasoning (Anthropic format)": _recovery,
        "2. A stall behind keep-alives, with the idle timeout at 1 s (OpenAI Chat format)": _stall,
        "3. A tool call cut in half is asked for again, and runs once (OpenAI Responses format)": _tools,
        "4. With resume=True, an answer cut inside a word is finished (Anthropic format)": _resume,
    }
    for title, scene in scenes.items():
        print("\n" + _styled(_BOLD, title))
        scene(_DemoView())
    print('\nWith a real model: streamfold ask anthropic:claude-opus-5-6 "Why is the sky blue?"')
