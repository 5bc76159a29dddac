"""Label many texts through rate limits and cuts. If it is stopped, the next run sends only the rest."""

import json
import random
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from streamfold.testing import Cut, ErrorReply, Reply, ScriptedProvider


@dataclass
class Label:
    mood: Literal["happy", "sad"]


def unreliable(request):
    label = json.dumps({"mood": "happy" if b"loved" in request.body else "sad"})
    outcomes = [Reply(label, pace=0.01), ErrorReply(429), Reply('{"mood": ', Cut()), '{"mood": "meh"}']
    return random.choices(outcomes, weights=[88, 8, 2, 2])[0]


# For a real model, use a client such as streamfold.Client("ollama:qwen3").
client = ScriptedProvider(unreliable).client()

reviews = [f"I {'loved' if number % 3 else 'hated'} visit number {number}." for number in range(200)]
responses = client.map(reviews, system="Label the review.", schema=Label, checkpoint="labels.jsonl")

moods = Counter()
for review, response in zip(reviews, responses, strict=True):
    if problem := response.error or response.parse_error:
        print(f"{review} {problem}")
    else:
        moods[response.parse().mood] += 1
print(f"{moods.total()} of {len(reviews)} reviews are labelled: {dict(moods)}")
