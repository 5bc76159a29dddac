"""`reasoning=` as an effort or as a budget. Of one family, some models take only one of the two."""

from __future__ import annotations

from ..._vocabulary.prompt import Prompt
from ..adapter import Cure
from .changes import note_change

AS_BUDGET = Cure("effort_as_budget", "asking for the effort as a token budget", remember=True)
AS_EFFORT = Cure("budget_as_effort", "asking for the token budget as an effort", remember=True)
SMALLEST_BUDGET = 1024
#: The efforts that every model with efforts has.
_BUDGETS = {"low": 2048, "medium": 8192, "high": 16384}
_LARGEST_BUDGET = 24576


def reasoning_for(prompt: Prompt, cap: int | None) -> str | int | None:
    """In the caller's form, unless the model has refused that."""
    effort, budget = prompt.reasoning, prompt.reasoning_budget
    if budget is not None and AS_EFFORT.name in prompt.cures:
        effort = min(_BUDGETS, key=lambda name: abs(_BUDGETS[name] - budget))
        note_change(f"sending a reasoning budget of {budget} as the effort {effort}")
    elif isinstance(effort, str) and effort != "none" and AS_BUDGET.name in prompt.cures:
        tokens = SMALLEST_BUDGET if effort == "minimal" else _BUDGETS.get(effort, _LARGEST_BUDGET)
        tokens = max(min(tokens, cap // 2), SMALLEST_BUDGET) if cap else tokens
        note_change(f"sending the effort {effort} as a reasoning budget of {tokens}")
        return tokens
    return budget if isinstance(effort, int) else effort
