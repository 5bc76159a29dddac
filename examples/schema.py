"""Get the answer as a typed value. This one needs Pydantic; a JSON Schema dict needs nothing."""

from pydantic import BaseModel

import streamfold
from streamfold.testing import End, Reply, ScriptedProvider

# For a real model, use streamfold.Client("gemini:gemini-4-neon").
client = ScriptedProvider(
    '{"title": "Pancakes", "ingredients": [{"name": "flour", "grams": 200}, {"name": "salt"}]}',
    Reply('{"title": "Wedding cake", "ingredients": [', End("length")),
).client("gemini")


class Ingredient(BaseModel):
    name: str
    grams: int | None = None


class Recipe(BaseModel):
    title: str
    ingredients: list[Ingredient]


for dish in ("pancakes", "a wedding cake"):
    try:
        print(repr(client.complete(f"Give a recipe for {dish}.", schema=Recipe, max_tokens=200).parse()))
    except streamfold.ParseError as error:
        print(f"No recipe: {error}")
