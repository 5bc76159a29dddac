"""An exchange as the page may see it: without replay state, and without the provider's error text."""

EARLY_ENDS = {
    "length": "The answer is incomplete: it reached the length limit.",
    "content_filter": "The answer is incomplete: a content filter stopped it.",
    "refusal": "The model declined to answer.",
    "cancelled": "The answer was stopped, so it is incomplete.",
}


def notice_for(response):
    """Why an ended answer is not whole, or an empty string if it is."""
    if response.finish_reason in EARLY_ENDS:
        return EARLY_ENDS[response.finish_reason]
    has_text = bool(response.text.strip())
    if response.partial:
        cause = response.error.summary if response.error else ""
        return f"{'The answer is incomplete.' if has_text else 'No answer arrived.'} {cause}".strip()
    return "" if has_text else "The model sent an empty answer."


def present(exchange):
    response = exchange.response
    notice = "" if exchange.live else notice_for(response)
    return {
        "id": exchange.id,
        "key": exchange.key,
        "live": exchange.live,
        "question": exchange.question,
        "reasoning": response.reasoning,
        "text": response.text + response.refusal,
        "sources": [{"url": citation.url, "title": citation.title} for citation in response.citations],
        "notice": notice,
        "action": notice and ("Continue" if exchange.can_continue else "Try again"),
    }
