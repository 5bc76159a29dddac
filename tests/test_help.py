"""`help()` explains every public callable's arguments and result, and every public class's attributes."""

import importlib
import inspect
import pydoc
import re
import subprocess
import sys
import typing

import attrs
import pytest
from support import DATA

import streamfold
from streamfold import Client
from streamfold._client.client import ClientAndCallOptions
from streamfold._client.options import CallOptions
from streamfold.aio import AsyncClient


def resolve(dotted):
    module, _, name = dotted.rpartition(".")
    return getattr(importlib.import_module(module), name)


def is_ours(value):
    return getattr(value, "__module__", "").startswith("streamfold")


def members(cls):
    for name in dir(cls):
        member = inspect.getattr_static(cls, name)
        member = member.__func__ if isinstance(member, classmethod | staticmethod) else member
        function = member.fget if isinstance(member, property) else member
        if not name.startswith("_") and inspect.isfunction(function) and is_ours(function):
            yield name, member


def public_objects():
    seen = set()
    for dotted in (DATA / "public-names.txt").read_text().split():
        value = resolve(dotted)
        if (inspect.isclass(value) or inspect.isfunction(value)) and is_ours(value):
            inside = members(value) if inspect.isclass(value) else ()
            for name, each in [(dotted, value), *((f"{dotted}.{name}", each) for name, each in inside)]:
                if each not in seen:
                    seen.add(each)
                    yield name, each


def entries(doc, *headings):
    """The names that are explained under any of these headings."""
    sections = re.findall(rf"(?ms)^(?:{'|'.join(headings)}):\n(.*?)(?=^\S|\Z)", doc)
    labels = re.findall(r"(?m)^    \*{0,2}([\w, ]+): +\S", "".join(sections))
    return {name.strip() for label in labels for name in label.split(",")}


def parameters(function):
    return {name for name in inspect.signature(function).parameters if name not in ("self", "cls")}


def problems(value):
    doc = inspect.cleandoc(value.__doc__ or "") if inspect.isclass(value) else inspect.getdoc(value) or ""
    if not doc:
        yield "it has no docstring"
    if isinstance(value, property):
        return
    if inspect.isclass(value):
        constructor = value.__init__ if is_ours(value.__init__) or attrs.has(value) else None
        wanted = parameters(constructor) - {"state"} if inspect.isfunction(constructor) else set()
        wanted |= set(getattr(value, "_fields", ()))
        # Only what `help()` shows counts, and that leaves out the docstrings of base classes.
        told = entries(f"{doc}\n{inspect.getdoc(value.__init__)}", "Args", "Attributes")
        if unknown := entries(inspect.getdoc(value.__init__) or "", "Args") - wanted:
            yield f"it has no argument {sorted(unknown)}"
    else:
        wanted, told = parameters(value), entries(doc, "Args")
        returns = typing.get_type_hints(value).get("return", type(None))
        if returns is not type(None) and not re.search(r"(?m)^(Returns|Yields):", doc):
            yield "it has no Returns or Yields"
        if re.search(r"(?m)^\s+raise \w", inspect.getsource(value)) and "Raises:" not in doc:
            yield "it has no Raises"
        if told - wanted:
            yield f"it has no argument {sorted(told - wanted)}"
    if wanted - told:
        yield f"it does not explain {sorted(wanted - told)}"


def test_help_explains_arguments_results_and_errors():
    found = [f"{name}: {problem}" for name, value in public_objects() for problem in problems(value)]
    assert found == [], "\n".join(found)


def keywords(*functions):
    """The type of each keyword-only parameter. A later function's replaces an earlier one's."""
    return {
        name: typing.get_type_hints(function)[name]
        for function in functions
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    }


@pytest.mark.parametrize("function", [streamfold.stream, streamfold.complete])
def test_the_functions_spell_out_the_keywords_of_the_client_and_the_call(function):
    assert parameters(function) == (parameters(Client.__init__) - {"defaults"}) | parameters(Client.stream)
    assert inspect.signature(function).parameters["retry"].default == streamfold.Retry()
    shown = pydoc.render_doc(function, renderer=pydoc.plaintext)
    assert "temperature: The sampling temperature." in shown and "base_url: The server's URL" in shown


def test_type_checkers_see_the_same_keywords():
    assert typing.get_type_hints(CallOptions) == keywords(Client.stream)
    assert typing.get_type_hints(ClientAndCallOptions) == keywords(Client.__init__, Client.stream)


@pytest.mark.parametrize("client", [Client, AsyncClient])
def test_help_on_a_client_explains_every_option(client):
    shown = pydoc.render_doc(client, renderer=pydoc.plaintext)
    options = parameters(client.__init__) | parameters(client.stream)
    assert [name for name in options if not re.search(rf"(?m)^[ |*]+{name}: \S", shown)] == []


def test_it_works_without_docstrings():
    code = "import inspect, streamfold; print(inspect.signature(streamfold.complete))"
    shown = subprocess.check_output([sys.executable, "-B", "-OO", "-c", code], text=True)
    assert "temperature" in shown


def test_every_type_hint_can_be_resolved():
    hints = {}
    for name, value in public_objects():
        hints[name] = typing.get_type_hints(value.fget if isinstance(value, property) else value)
        for special in ("__init__", "__enter__", "__aenter__", "__iter__", "__aiter__"):
            if is_ours(method := getattr(value, special, None)):
                typing.get_type_hints(method)
    assert hints["streamfold.Client.complete"]["return"] is streamfold.Response
