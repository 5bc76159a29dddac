"""`ResponseBuilder` as the reader of a user's own format sees it."""

import pytest
from support import chat

import streamfold as sf


def test_the_old_name_useful_follows_has_output():
    builder = sf.Draft("mine")
    builder.write(builder.open("reasoning"), "Hmm")
    assert not builder.useful and not builder.has_output
    builder.write(builder.open("text"), "Hi")
    assert builder.useful and builder.has_output


@pytest.mark.parametrize("name", ["has_output", "useful"])
def test_a_reader_that_declares_output_makes_a_cut_answer_interrupted(name):
    class Reader(sf.EventReader):
        def read(self, event, payload):
            self.recognised = True
            setattr(self.draft, name, True)

    reader = Reader(sf.Draft("mine"))
    reader.read("message", {})
    assert reader.conclude(sf.TruncatedStreamError("cut")).reason == "interrupted"


@pytest.mark.parametrize("name", ["has_output", "useful"])
def test_declared_output_is_never_taken_back(name):
    builder = sf.ResponseBuilder("mine")
    setattr(builder, name, False)
    assert not builder.has_output
    setattr(builder, name, True)
    builder.open("reasoning")
    setattr(builder, name, False)
    assert builder.has_output and builder.useful


@pytest.mark.parametrize("name", ["builder", "draft"])
def test_a_readers_builder_can_be_read_and_replaced_under_either_name(name):
    host, first, second = sf.Host.named("openai-chat"), sf.Draft("mine"), sf.Draft("mine")
    reader = host.adapter.make_reader(draft=first, host=host)
    assert reader.builder is reader.draft is first
    setattr(reader, name, second)
    reader.read("message", chat({"content": "Hi"}))
    assert reader.builder is reader.draft is second
    assert (first.text_from(0), second.text_from(0)) == ("", "Hi")


@pytest.mark.parametrize(
    ("kind", "options", "has_output"),
    [("web_search", {}, True), ("redacted_thinking", {}, False), ("compaction", {"acts": True}, True)],
)
def test_an_opaque_block_counts_as_output_unless_its_kind_only_holds_state(kind, options, has_output):
    builder = sf.ResponseBuilder("mine")
    builder.open_opaque(kind, {}, **options)
    assert builder.has_output is has_output
