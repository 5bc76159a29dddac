"""What one call is billed, request by request."""

from __future__ import annotations

from decimal import Decimal

from .._vocabulary.bills import Bill
from .._vocabulary.errors import ConfigError
from .._vocabulary.response import Response, bills_of
from .._vocabulary.usage import Usage, total_usage
from .attempt import Attempt
from .spec import Target
from .spending import note_unpriced
from .threads import serialized


class Charge:
    """For one request, with the reconnections to its job. It goes to the spend limits as it becomes known."""

    def __init__(self, target: Target, input_tokens: int) -> None:
        self.bill: Bill | None = None
        #: Its part of `billed_usage`: the host's count, or after a cancel the estimate.
        self.usage: Usage | None = None
        #: Why a limit on cost cannot be kept.
        self.error: ConfigError | None = None
        self._target, self._input_tokens = target, input_tokens
        self._is_stopped = False
        self._cost, self._tokens = Decimal(), 0

    def update(self, attempt: Attempt, *, is_stopped: bool) -> None:
        """From any thread."""
        builder, is_whole, endpoint = attempt.builder, attempt.parser.reader.terminal, self._target.endpoint
        counted = builder.billed_usage or builder.usage
        self._is_stopped |= is_stopped
        if not (counted or builder.progress or (attempt.answered and (self._is_stopped or attempt.is_cut))):
            return
        bill = Bill(endpoint.host.name, builder.model or endpoint.model, counted or Usage())
        if not (is_whole and counted):
            output = "".join([block.buffer.read() for block in builder.blocks])
            bill = bill.with_uncounted(self._input_tokens, output)
        self.bill, self.usage = bill, bill.usage if self._is_stopped else counted
        if self._target.spend_limits:
            # A host that reports costs does so only in its last count, which may follow the terminal frame.
            is_final = is_whole and (counted is not None or not attempt.is_cut)
            self._spend(self._price(bill, is_final), bill.usage.total_tokens)

    def _price(self, bill: Bill, is_final: bool) -> Decimal:
        endpoint, cost, cause = self._target.endpoint, None, None
        try:
            cost = bill.cost()
            if cost is None:  # the host may know the model by another name
                cost = bill._replace(model=endpoint.model).cost()
        except ConfigError as error:
            cause = error
        for limit in self._target.spend_limits:
            if cost is None and limit.cost is not None and is_final:
                self.error = note_unpriced(limit, endpoint, cause)
        return cost or Decimal()

    @serialized
    def _spend(self, cost: Decimal, tokens: int) -> None:
        for limit in self._target.spend_limits:
            limit.spent_cost += cost - self._cost
            limit.spent_tokens += tokens - self._tokens
        self._cost, self._tokens = cost, tokens


class Meter:
    """It begins with what the answer that a call continues was billed."""

    def __init__(self, earlier: Response | None) -> None:
        self._earlier = earlier
        self._charges: list[Charge] = []

    def open(self, target: Target, input_tokens: int) -> Charge:
        self._charges.append(Charge(target, input_tokens))
        return self._charges[-1]

    @property
    def usage(self) -> Usage | None:
        earlier = self._earlier.billed_usage if self._earlier else None
        return total_usage([earlier, *(charge.usage for charge in self._charges)])

    @property
    def bills(self) -> tuple[Bill, ...]:
        earlier = bills_of(self._earlier) if self._earlier else ()
        return (*earlier, *(charge.bill for charge in self._charges if charge.bill))
