"""A limit on what any number of calls may spend together."""

from __future__ import annotations

from decimal import Decimal

from .._providers.adapter import Endpoint
from .._providers.host_table import HOST_TABLE
from .._vocabulary.bills import PRICED_BY_THE_ANSWER, Bill
from .._vocabulary.errors import ConfigError, SpendLimitError, StreamfoldError
from .._vocabulary.usage import Usage


def _check_amount(name: str, value: object) -> Decimal | None:
    if value is None:
        return None
    is_number = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
    if not (is_number and (amount := Decimal(str(value))).is_finite() and amount >= 0):
        raise ConfigError(f"{name} must be a number from 0 up, not {value!r}")
    return amount


class SpendLimit:
    """Adds up what is billed in every call that gets it as `spend_limit`, on any thread of one process.

    Once a limit is reached, no further request goes out. Those in flight finish, and are added.

    Args:
        cost: The most US dollars, as `estimate_cost` works them out. A list price needs the `cost` extra.
        tokens: The most tokens, input and output together.

    Attributes:
        cost, tokens: The limits, or `None`. Set one anew to allow more.
        spent_cost: US dollars so far, as a `Decimal`. Without a `cost` limit, it lacks what has no price.
        spent_tokens: Tokens so far, with estimates for those that a host never counted.

    Raises:
        ConfigError: A limit is not a number from 0 up.
    """

    def __init__(self, *, cost: float | Decimal | None = None, tokens: int | None = None) -> None:
        self.cost: float | Decimal | None = _check_amount("cost", cost)
        _check_amount("tokens", tokens)
        self.tokens = tokens
        self.spent_cost, self.spent_tokens = Decimal(), 0
        #: The error for each host and model that has answered with no price.
        self._unpriced: dict[tuple[str, str], str] = {}

    def __repr__(self) -> str:
        spent = f"spent_cost={self.spent_cost:f}, spent_tokens={self.spent_tokens}"
        return f"SpendLimit(cost={self.cost}, tokens={self.tokens}, {spent})"


def refusal_by(limit: SpendLimit, endpoint: Endpoint) -> StreamfoldError | None:
    """Why no request may go out."""
    host, cost = endpoint.host.name, _check_amount("cost", limit.cost)
    if cost is not None and limit.spent_cost >= cost:
        spent = f"${limit.spent_cost.normalize():f} of ${cost:f}"
    elif (tokens := _check_amount("tokens", limit.tokens)) is not None and limit.spent_tokens >= tokens:
        spent = f"{limit.spent_tokens} of {tokens:f} tokens"
    elif cost is not None and (problem := limit._unpriced.get((host, endpoint.model))):
        return ConfigError(problem, host=host)
    else:
        return None
    return SpendLimitError(f"the spend limit is reached ({spent}), so no request was sent", host=host)


def check_price(limit: SpendLimit, endpoint: Endpoint) -> None:
    """Refuse a limit on cost that could not be kept, unless only an answer can show that."""
    host = endpoint.host.name
    is_unknown_server = endpoint.is_compatible_server or host not in HOST_TABLE
    if limit.cost is None or is_unknown_server or host.startswith(PRICED_BY_THE_ANSWER):
        return
    if Bill(host, endpoint.model, Usage(1, 1)).cost() is None:
        raise ConfigError(_no_price(endpoint), host=host)


def note_unpriced(limit: SpendLimit, endpoint: Endpoint, cause: ConfigError | None) -> ConfigError:
    problem = cause.message if cause else _no_price(endpoint)
    limit._unpriced[endpoint.host.name, endpoint.model] = problem
    return ConfigError(problem, host=endpoint.host.name)


def _no_price(endpoint: Endpoint) -> str:
    return (
        f"no price is known for {endpoint.model!r}, so a limit on cost cannot be kept: use "
        "SpendLimit(tokens=...), or upgrade genai-prices"
    )
