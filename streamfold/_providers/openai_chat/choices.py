"""Which choices are the answer. That is choice 0, unless the host numbers its only choice in another way."""

from __future__ import annotations

from itertools import pairwise

from ..._vocabulary.jsontext import Json

#: More than the largest `n`, so that a first round of several choices cannot look like counting.
_LONGEST_WAIT = 256
#: A host that counts tokens can send 0 three times: with the role, the first token and the finish.
_MOST_ZEROS = 3


class ChoicePicker:
    """Holds choices other than 0 back until it is plain whether they are other answers or this one."""

    def __init__(self) -> None:
        #: Choice 0 is the answer, and it alone.
        self.only_zero = False
        self._zeros = 0
        #: The indexes that came with a finish reason.
        self._ended: set[int] = set()
        self._held: list[Json] = []
        self._counts_tokens = False
        self._only_index: int | None = None

    def take(self, choice: Json) -> list[Json]:
        """The choices to read now."""
        index = choice.get("index") or 0
        if self._counts_tokens or self._only_index is not None:
            return [choice] if self._counts_tokens or index == self._only_index else []
        if choice.get("finish_reason"):
            self._ended.add(index)
        if not index:
            self._zeros += 1
            self.only_zero = self._zeros > _MOST_ZEROS
            return [choice]
        self._held.append(choice)
        return self.release() if len(self._held) == _LONGEST_WAIT else []

    def release(self) -> list[Json]:
        """Decide, and return the held choices that belong to the answer."""
        held, self._held = self._held, []
        if self.only_zero or not held:
            return []
        if self._is_counting(held):
            self._counts_tokens = True
            return held
        if self._zeros:
            self.only_zero = True
            return []
        self._only_index = held[0]["index"]
        return [choice for choice in held if choice["index"] == self._only_index]

    def _is_counting(self, held: list[Json]) -> bool:
        # The finish may repeat the number of the last token.
        indexes = [choice["index"] for choice in held if not choice.get("finish_reason")]
        if len(self._ended) > 1 or not self._ended <= {0, held[-1]["index"]}:
            return False
        # The first round of several choices rises too. If it was cut there, none of them has ended.
        beyond_doubt = not self._zeros or len(held) == _LONGEST_WAIT or (self._ended and len(held) > 1)
        return bool(beyond_doubt) and all(one < other for one, other in pairwise(indexes))
