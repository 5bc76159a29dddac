"""Answer from documents, with a numbered source after each passage."""

from collections import defaultdict

import streamfold
from streamfold.testing import Cite, Reply, ScriptedProvider

FILES = {
    "Returns policy": "Goods may be returned within 30 days. Refunds go to the card that paid.",
    "Shipping": "Return postage is free in the EU. Elsewhere it costs 9 euros.",
}

# For a real model, use streamfold.Client("anthropic:claude-opus-5-6").
client = ScriptedProvider(
    Reply(
        "Yes: ",
        Cite("you have 30 days", title="Returns policy", quote="Goods may be returned within 30 days."),
        ", and from Spain ",
        Cite("the postage is free", title="Shipping", quote="Return postage is free in the EU."),
        ". ",
        Cite("Your card is refunded", title="Returns policy", quote="Refunds go to the card that paid."),
        ".",
    )
).client("anthropic")

documents = [
    streamfold.Document(text.encode(), media_type="text/plain", title=title, cite=True)
    for title, text in FILES.items()
]
response = client.complete([streamfold.Message("user", [*documents, "Can I send it back from Spain?"])])

sources = defaultdict(list)
marks = defaultdict(str)  # by position in the text
for citation in response.citations:
    name = citation.title or citation.url or citation.source_id
    sources[name].append(citation)
    if citation.end is not None:
        marks[citation.end] += f"[{list(sources).index(name) + 1}]"

print("".join(character + marks[end] for end, character in enumerate(response.text, 1)), end="\n\n")
for number, (name, citations) in enumerate(sources.items(), 1):
    print(f"[{number}] {name}")
    for quote in filter(None, (citation.quote for citation in citations)):
        print(f'    "{quote}"')
