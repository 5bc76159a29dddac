"""What each release promised. Never edit or remove a file in data/releases."""

import functools
import pickle
import shutil
from decimal import Decimal

import attrs
import pytest
from compat.make_samples import describe, parameters, public_members
from support import DATA, read_json

import streamfold as sf

RELEASES = pytest.mark.parametrize(
    "release", sorted((DATA / "releases").iterdir()), ids=lambda path: path.name
)


def load(release):
    return pickle.loads((release / "values.pickle").read_bytes())


def assert_holds(found, recorded, path=""):
    """`found` may have gained fields since it was recorded."""
    if isinstance(recorded, dict):
        for name, member in recorded.items():
            assert_holds(found[name], member, f"{path}.{name}")
    elif isinstance(recorded, list):
        for position, (item, member) in enumerate(zip(found, recorded, strict=True)):
            assert_holds(item, member, f"{path}[{position}]")
    else:
        assert found == recorded, path


@pytest.mark.parametrize(
    "sample",
    sorted((DATA / "releases").glob("*/*.pickle")),
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_pickles_open_with_every_attribute(sample):
    values = pickle.loads(sample.read_bytes())
    assert_holds(describe(values), read_json(sample.with_suffix(".json")))
    assert describe(pickle.loads(pickle.dumps(values))) == describe(values)


@RELEASES
@pytest.mark.in_turns("wire")
def test_unpickled_values_still_work(release, serve, wire):
    values = load(release)
    assert values["history"] == sf.loads((DATA / "saved" / "version-1.json").read_bytes())
    assert sf.loads(sf.dumps(values["history"])) == values["history"]
    assert values["schema_answer"].parse() == {"a": 1}
    assert all(item.to_dict()["type"] for item in values["chunks"] + values["statuses"])
    provider = serve("Whole")
    client = values["client"].with_options(base_url=provider.url)
    assert client.complete("Hi", tools=values["prompt"].tools).text == "Whole"
    assert provider.requests[0].headers["authorization"] == "Bearer sample-key"
    assert serve(values["script"][0]).client(wire).complete("Hi").finish_reason == "length"


def test_unpickled_values_of_private_classes_still_work(serve):
    values = pickle.loads((DATA / "releases" / "0.2.0" / "hidden-values.pickle").read_bytes())
    assert values["function_tool"].function(city="Oslo", days=2) == "2 days of snow in Oslo"
    assert values["cloud_host"] == sf.Host.named("bedrock")
    assert isinstance(values["unknown_option"], sf.ConfigError) and isinstance(
        values["unknown_option"], TypeError
    )
    provider = serve("Whole")
    provider.client("openrouter").complete(values["marked_history"])
    text, audio = provider.requests[0].json["messages"][0]["content"]
    assert (text["cache_control"], audio["type"]) == ({"type": "ephemeral"}, "input_audio")


@RELEASES
def test_every_name_and_parameter_is_kept(release):
    members = dict(public_members())
    for name, recorded in read_json(release / "signatures.json").items():
        assert name in members
        if recorded is None or name.endswith(("Stream", "Run", "Chat")):  # only a client can construct these
            continue
        rows = parameters(members[name])
        by_position = [row[:2] for row in recorded if row[1].startswith("POSITIONAL")]
        assert [row[:2] for row in rows[: len(by_position)]] == by_position, name
        now = {parameter: has_default for parameter, kind, has_default in rows if not kind.startswith("VAR")}
        then = {
            parameter: has_default for parameter, kind, has_default in recorded if not kind.startswith("VAR")
        }
        assert then.keys() <= now.keys(), name
        assert all(now[parameter] for parameter in now if then.get(parameter, True)), name


def test_a_field_added_after_a_pickle_was_made_gets_its_default():
    classes = {member for _, member in public_members() if isinstance(member, type) and attrs.has(member)}
    assert sf.Response in classes
    for kind in classes:
        restored = kind.__new__(kind)
        fields = attrs.fields(kind)
        restored.__setstate__({field.name: "" for field in fields if field.default is attrs.NOTHING})
        assert all(map(functools.partial(hasattr, restored), (field.name for field in fields))), kind


def test_bills_open_in_every_stored_form(serve, tmp_path):
    pickled = pickle.loads((DATA / "releases" / "0.3.0" / "hidden-values.pickle").read_bytes())
    saved = sf.loads((DATA / "saved" / "version-1-bills.json").read_bytes())
    chat = serve().client().chat(shutil.copy(DATA / "saved" / "chat-version-1-bills.jsonl", tmp_path))
    assert chat.messages == saved and saved[2].content[1].link == "https://a.example"
    costs = [each.estimate_cost() for each in (pickled["billed_answer"], saved[1], chat)]
    assert costs == [Decimal("0.5")] * 3 and chat.billed_usage == sf.Usage(41, 9)
