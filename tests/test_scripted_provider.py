"""An error in the script's own functions fails the test that wrote them."""

import pytest

import streamfold as sf
from streamfold.testing import Reply, ScriptedProvider


def expects_a_system_prompt(request):
    assert request.json["messages"][0]["role"] == "system", "no system prompt"
    return "Whole"


def test_a_failed_assert_is_not_retried_and_is_raised_by_the_with_block():
    with (
        pytest.raises(AssertionError, match="no system"),
        ScriptedProvider(expects_a_system_prompt) as provider,
    ):
        provider.client().complete("Hi")
    assert len(provider.requests) == 1


def test_it_is_raised_also_if_the_code_under_test_swallows_the_failure(wire):
    provider = ScriptedProvider(lambda request: pytest.fail("unexpected request"))
    assert "unexpected request" in str(sf.fold(provider.client(wire).stream("Hi").events()).error)
    with pytest.raises(pytest.fail.Exception, match="unexpected request"):
        provider.close()
    provider.close()


def test_an_error_in_a_step_is_raised_although_a_retry_succeeds():
    with pytest.raises(ZeroDivisionError), ScriptedProvider(Reply(lambda: 1 / 0), "Whole") as provider:
        assert provider.client().complete("Hi").text == "Whole"


def test_an_os_error_only_drops_the_connection():
    def drop(request):
        raise ConnectionResetError

    with ScriptedProvider(drop, "Whole") as provider:
        assert provider.client().complete("Hi").attempts == 2
