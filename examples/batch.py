"""Answer many prompts, in order, through rate limits and cuts. With tqdm installed it shows a bar."""

import random

import streamfold
from streamfold.testing import Cut, ErrorReply, Reply, ScriptedProvider


def unreliable(request):
    prompt = request.json["messages"][-1]["content"]
    outcomes = [Reply(f"Done: {prompt}", pace=0.01), ErrorReply(429), Reply("Half of", Cut())]
    return random.choices(outcomes, weights=[90, 8, 2])[0]


# For a real model, use a client such as streamfold.Client("ollama:qwen3").
client = ScriptedProvider(unreliable).client()

prompts = [f"Describe the number {number}." for number in range(200)]
try:
    responses = client.map(prompts, concurrency=8)
except streamfold.BatchInterrupted as interrupt:  # Ctrl-C
    responses = interrupt.responses

for prompt, response in zip(prompts, responses, strict=True):
    if response.error and response.finish_reason != "cancelled":
        print(f"{prompt} {response.error}")
print(f"{sum(not response.partial for response in responses)} of {len(prompts)} answers are whole")
