"""Many prompts on a few threads. The modules that do the work are imported by the first `map`."""

from __future__ import annotations

from collections.abc import Callable

from ..._vocabulary.response import Response

Progress = bool | Callable[[int, int], object] | None
OnResult = Callable[[int, Response], object]


class BatchInterrupted(KeyboardInterrupt):
    """Ctrl-C during `map`.

    Attributes:
        responses: One for each prompt; the unfinished ones are `cancelled`. The same list is in the
            client's `last_batch`.
    """

    def __init__(self, responses: list[Response]) -> None:
        super().__init__(responses)
        self.responses = responses

    def __str__(self) -> str:
        return describe_stopped(self.responses)

    def __repr__(self) -> str:
        return f"BatchInterrupted({str(self)!r})"


def describe_stopped(responses: list[Response]) -> str:
    finished = sum(response.finish_reason != "cancelled" for response in responses)
    return f"{finished} of {len(responses)} prompts had finished. The responses are in client.last_batch"


def has_failed(response: Response) -> bool:
    return response.partial or response.parse_error is not None
