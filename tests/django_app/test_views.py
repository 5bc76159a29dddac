"""The routes of `ChatViews`, on real servers."""

import http.client

import django
import pytest
from chats import PNG, sent
from support import eventually

from streamfold.testing import CallTool, Cut, End, ErrorReply, Reply, Stall

# The views reach the database only through the stores, whose own tests run on each.
pytestmark = pytest.mark.any_one("site")

SALES = "/shops/7/sales/"
ROUTES = [
    ("GET", ""),
    ("GET", "events/"),
    *(("POST", f"{name}/") for name in ("send", "stop", "proceed", "delete")),
]


def test_a_chat_from_its_first_message_to_its_deletion(site):
    question, visitor = site.script("**Bold** <script>x</script>", "Again"), site.visitor().new()
    assert visitor.get("events/").status_code == 204
    assert visitor.send(f"{question}\r\n<b>two</b>\r\n").follow().outcome() == (
        "**Bold** <script>x</script>",
        "stop",
    )
    assert visitor.send("More").follow().outcome() == ("Again", "stop")
    assert sent(site.asked[question][1]) == [f"{question}\n<b>two</b>", "**Bold** <script>x</script>", "More"]
    page = visitor.get()
    assert "<strong>Bold</strong>" in page.text and "<script>x" not in page.text and "<b>two" not in page.text
    assert "no-store" in page.headers["cache-control"]
    assert visitor.id in visitor.get(visitor.root).text
    assert "Again" in visitor.get("events/?protocol=html").text
    assert '"type":"text-delta"' in visitor.get("events/?protocol=ai-sdk").text
    assert visitor.get("events/?protocol=<b>").status_code == 400

    assert visitor.post("delete/").headers["location"] == visitor.root
    assert visitor.get().status_code == 404
    code = """
        from django.core import serializers
        models = django.apps.apps.get_app_config("streamfold").get_models()
        result = "".join(serializers.serialize("json", model.objects.all()) for model in models)
    """
    tables = site.shell(code)
    assert question not in tables and "**Bold**" not in tables


def test_only_the_owner_reaches_a_conversation(site):
    owner = site.visitor().new().send(question := site.script("Private"))
    owner.follow().outcome()
    stranger, guest = site.visitor(), site.visitor(logs_in=False)
    for method, route in ROUTES:
        assert stranger.request(method, owner.path + route, data={"message": "Hi"}).status_code == 404
        assert owner.request(method, f"{SALES}{owner.id}/{route}").status_code == 404  # another section
        assert guest.request(method, f"{SALES}{owner.id}/{route}").status_code == 404
        assert guest.request(method, owner.path + route).status_code == (403 if route else 302)
    assert guest.get().headers["location"] == "/accounts/login/?next=/support/"
    assert question not in stranger.get().text and owner.history() == [question, "Private"]


def test_a_post_needs_the_csrf_token_and_a_get_changes_nothing(site):
    visitor = site.visitor().new()
    for route in ("/support/new/", "send/", "stop/", "proceed/", "delete/"):
        assert visitor.request("POST", route, headers={}, data={"message": "Hi"}).status_code == 403
        assert visitor.get(route).status_code == 405
    assert visitor.history() == []


def test_an_anonymous_visitor_keeps_chats_by_coming_back_and_by_logging_in(site):
    guest = site.visitor(root=SALES, logs_in=False)
    assert "sessionid" not in guest.get().cookies  # a crawler leaves no row
    guest.new().send(question := site.script("Welcome"))
    guest.follow().outcome()
    assert sent(site.asked[question][0]) == ["Sell.", question]
    assert site.visitor(root=SALES, logs_in=False).get(guest.path).status_code == 404

    session = "from django.contrib.sessions.backends.db import SessionStore; session = SessionStore(key)\n"
    days_left = (
        session
        + "result = (session.model.objects.get(pk=key).expire_date - django.utils.timezone.now()).days"
    )
    thirteen_days_later = session + (
        "session['streamfold_last_visit'] = '2001-01-01'; session.save()\n"
        "now = django.utils.timezone.now(); import datetime\n"
        "session.model.objects.filter(pk=key).update(expire_date=now + datetime.timedelta(1))"
    )
    site.shell(thirteen_days_later, key=(key := guest.cookies["sessionid"]))
    assert "sessionid" in guest.get().cookies and site.shell(days_left, key=key) == 13

    guest.log_in(email := f"{guest.id}@example.com")
    assert guest.get().ok and site.visitor(email).get(guest.path).ok


def test_a_repeated_token_is_harmless_and_another_message_must_wait(site):
    gate = site.gate()
    question, visitor = site.script(Reply("One", gate.wait, " two")), site.visitor().new()
    tab = visitor.send(question, token="a").send(question, token="a").follow().read_text("One")
    for route in ("send/", "proceed/"):
        busy = visitor.post(route, message="Other", token="b")
        assert (busy.status_code, busy.text) == (409, "Wait for the last answer, or stop it.")
    gate.set()
    assert tab.outcome() == ("One two", "stop")
    assert visitor.send(question, token="a").post("proceed/").status_code == 202
    assert visitor.follow().outcome() == ("One two", "stop")
    assert visitor.history() == [question, "One two"] and len(site.asked[question]) == 1


BAD_POSTS = {
    "The message is empty.": {"message": " \r\n"},
    "A message can have at most 200 characters.": {"message": "x" * 201},
    "A token can have at most 200 characters.": {"message": "x", "token": "t" * 201},
    "A message can have at most 2 files.": {"files": [("files", ("a.txt", b"a"))] * 3},
    "The files of a message can be 19.5 KB in all.": {"files": [("files", ("a.txt", b"a" * 15_000))] * 2},
    "The file a.txt is empty.": {"files": {"files": ("a.txt", b"")}},
    "The model cannot read the file a.txt.": {"files": {"files": ("a.txt", "é".encode("utf-16"))}},
    "The model cannot read the file a.png.": {"files": {"files": ("a.png", b"\xff\0not one", "image/png")}},
    "The model cannot read the file a.bin.": {"files": {"files": ("a.bin", b"\xff\0")}},
}


def test_a_bad_message_gets_a_plain_reason_and_stores_nothing(site):
    visitor = site.visitor().new()
    for reason, form in BAD_POSTS.items():
        response = visitor.post("send/", **form)
        assert (response.status_code, response.text[: len(reason)]) == (400, reason)
        assert response.headers["content-type"].startswith("text/plain")
    assert visitor.post("proceed/").text == "The chat has no message to go on from."
    assert visitor.history() == []


def test_a_huge_upload_is_refused_before_it_is_read(site):
    visitor = site.visitor().new()
    connection = http.client.HTTPConnection(site.gunicorn.removeprefix("http://"), timeout=20)
    cookies = "; ".join(map("=".join, visitor.cookies.items()))
    headers = {"Cookie": cookies, "Content-Length": 10**9, "Content-Type": "multipart/form-data; boundary=b"}
    connection.request("POST", visitor.path + "send/", headers=headers)
    response = connection.getresponse()
    assert (response.status, response.read()) == (400, b"The files of a message can be 19.5 KB in all.")
    connection.close()


def test_files_reach_the_model_whatever_the_browser_calls_them(site):
    question, visitor = site.script("Seen"), site.visitor().new()
    files = [("files", ("shot.jpg", PNG, "text/plain")), ("other", ("n.csv", b"\xef\xbb\xbfa,b\r\n", "a/b"))]
    assert visitor.send(question, files=files).follow().outcome() == ("Seen", "stop")
    image, document, text = site.asked[question][0].json["messages"][0]["content"]
    assert image["image_url"]["url"].startswith("data:image/png") and "a,b\n" in document["text"]
    assert text["text"] == question and "shot.jpg" in visitor.get().text


def test_calls_are_approved_and_refused_one_by_one(site):
    calls = Reply(*(CallTool("refund", {"order": order}, id=f"c{order}") for order in (41, 42)))
    question, visitor = site.script(calls, "One was refunded."), site.visitor().new()
    assert visitor.send(question).follow().outcome() == ("", "tool_calls")
    for form in ({"approve": "c9"}, {"approve": "c41", "refuse": "c41"}):
        assert visitor.post("proceed/", **form).status_code == 400
    assert visitor.post("proceed/").status_code == 202 and site.refunds(41) == 0
    assert visitor.post("proceed/", approve="c41").status_code == 202
    assert visitor.follow().outcome() == ("", "tool_calls") and site.refunds(41) == 1
    assert visitor.post("proceed/", approve="c41", refuse="c42").status_code == 202
    assert visitor.follow().outcome() == ("One was refunded.", "stop")
    assert visitor.post("proceed/", approve=["c41", "c42"]).status_code == 202
    assert (site.refunds(41), site.refunds(42), len(site.asked[question])) == (1, 0, 2)
    assert "secret account" not in visitor.get().text + visitor.get("events/").text


def test_an_answer_that_a_tool_ended_has_no_continue(site):
    question, visitor = site.script(Reply(CallTool("hand_off")), "Never"), site.visitor().new()
    assert visitor.send(question).follow().outcome() == ("", "tool_calls")
    page = visitor.get().text
    assert 'data-post="proceed/"' not in page and "did not finish" not in page
    assert visitor.post("proceed/").status_code == 202 and len(site.asked[question]) == 1


def test_a_providers_error_is_logged_and_the_visitor_can_try_again(site):
    question, visitor = site.script(ErrorReply(500, "node 7 is on fire"), "Fine"), site.visitor().new()
    events = visitor.send(question).get("events/").text
    assert "overloaded or failing" in events and "overloaded or failing" in visitor.get().text
    assert "on fire" not in events + visitor.get().text
    assert f"{visitor.id} failed: llama.cpp: node 7 is on fire" in (site.folder / "site.log").read_text()
    visitor.post("proceed/")
    assert visitor.follow().outcome() == ("Fine", "stop") and "overloaded" not in visitor.get().text


SPENT = "The spending limit has been reached."


def set_limit(visitor, tokens):
    (visitor.site.folder / f"limit-{visitor.id}").write_text(str(tokens))
    return visitor


def test_a_visitor_is_told_of_a_spend_limit_and_goes_on_once_it_is_raised(site):
    question = site.script(Reply(CallTool("refund", {"order": 51}, id="c")), "Done")
    visitor = set_limit(site.visitor(root="/limited/").new(), 0).send(question)
    for route in ("events/", "events/?protocol=html", "events/?protocol=ai-sdk", ""):
        shown = visitor.get(route).text
        assert SPENT in shown and "0 of 0" not in shown
    assert "Try again</button>" in shown and not site.asked[question]
    set_limit(visitor, 1000).post("proceed/")
    assert visitor.follow().outcome() == ("", "tool_calls") and SPENT not in visitor.get().text

    set_limit(visitor, 0).post("proceed/", approve="c")
    assert SPENT in visitor.get("events/").text and "Continue</button>" in visitor.get().text
    set_limit(visitor, 1000).post("proceed/")
    assert visitor.follow().outcome() == ("Done", "stop")
    assert (site.refunds(51), len(site.asked[question])) == (1, 2)


@pytest.mark.parametrize("ending", [Cut(), End("length")], ids=["cut", "capped"])
def test_a_spend_limit_at_continue_does_not_cost_the_text_so_far(site, ending):
    question = site.script(Reply("One two", ending), " three")
    visitor = set_limit(site.visitor(root="/limited/").new(), 1000)
    assert visitor.send(question).follow().outcome()[0] == "One two"
    set_limit(visitor, 0).post("proceed/")
    assert SPENT in visitor.get("events/").text
    page = visitor.get().text
    assert SPENT in page and "One two" in page and "Continue</button>" in page
    set_limit(visitor, 1000).post("proceed/")
    assert visitor.follow().outcome() == (" three", "stop")
    assert visitor.history() == [question, "One two three"]


def test_an_earlier_question_still_says_why_it_got_no_answer(site):
    visitor = set_limit(site.visitor(root="/limited/").new(), 0)
    assert visitor.send(site.script("Both")).follow().outcome() == ("", "error")
    assert set_limit(visitor, 1000).send("More").follow().outcome() == ("Both", "stop")
    first, second = visitor.get().text.split("<article")[1:]
    assert SPENT in first and SPENT not in second


def test_a_visitor_sees_a_wait_for_the_rate_limit_and_can_stop_it(site):
    question, visitor = site.script("First"), site.visitor(root="/paced/").new()
    assert visitor.send(question).follow().outcome() == ("First", "stop")
    with visitor.send("More").get("events/?protocol=html", stream=True) as events:
        assert any(b"Waiting for a turn" in line for line in events.iter_lines(chunk_size=1))
    assert visitor.post("stop/").status_code == 204
    tab = visitor.follow()
    assert tab.outcome() == ("", "cancelled") and len(site.asked[question]) == 1
    assert [set(event) for event in tab.events if event["type"] == "pacing"] == [{"type", "wait"}]
    assert "Try again</button>" in visitor.get().text


def test_a_task_answers_once_however_late_or_often_it_comes(site):
    question, visitor = site.script("Once"), site.visitor(root="/queued/").new()
    tab = visitor.send(question).follow()
    assert visitor.post("stop/").status_code == 204 and tab.outcome() == ("", "cancelled")
    visitor.post("proceed/")
    tab = visitor.follow()
    stopped, current = (site.folder / f"queue-{visitor.id}").read_text().split()
    for ticket, requests in ((stopped, 0), (current, 1), (current, 1), (stopped, 1)):
        site.shell("Queued().record_answer(id, ticket)", id=visitor.id, ticket=ticket)
        assert len(site.asked[question]) == requests
    assert tab.outcome() == ("Once", "stop") and visitor.history() == [question, "Once"]
    visitor.post("delete/")
    site.shell("Queued().record_answer(id, ticket)", id=visitor.id, ticket=current)


def test_an_approval_that_was_stopped_before_its_tool_can_still_be_refused(site):
    question = site.script(Reply(CallTool("refund", {"order": 778}, id="c")), "Not refunded.")
    visitor = site.visitor().new().send(question)
    visitor.follow().outcome()
    assert visitor.post(f"/queued/{visitor.id}/proceed/", approve="c").status_code == 202
    assert visitor.post("proceed/", refuse="c").status_code == 409
    visitor.post("stop/")
    assert visitor.post("proceed/", refuse="c").status_code == 202
    assert visitor.follow().outcome() == ("Not refunded.", "stop") and site.refunds(778) == 0


def test_nothing_is_read_from_a_replica(site):
    code = """
        from django.test import Client, override_settings

        class Router:
            def db_for_read(self, model, **hints):
                return "a replica that does not exist" if model._meta.app_label == "streamfold" else None

        with override_settings(DATABASE_ROUTERS=[Router()]):
            browser = Client(SERVER_NAME="127.0.0.1")
            url = browser.post("/shops/7/sales/new/").headers["location"]
            browser.post(f"{url}send/", {"message": question})
            b"".join(browser.get(f"{url}events/"))
            result = browser.get(url).content.decode()
    """
    assert "From the primary" in site.shell(code, question=site.script("From the primary"))


@pytest.mark.skipif(django.VERSION < (6,), reason="tasks came with Django 6")
def test_one_of_djangos_tasks_can_answer(site):
    visitor = site.visitor(root="/tasked/").new().send(site.script("From a task"))
    assert visitor.follow().outcome() == ("From a task", "stop")


def test_a_failed_hand_over_keeps_the_question_and_frees_the_chat(site):
    question, visitor = site.script("Late"), site.visitor(root="/no-broker/").new()
    assert visitor.post("send/", message=question).status_code == 500
    assert visitor.post(f"/support/{visitor.id}/proceed/").status_code == 202
    assert visitor.follow().outcome() == ("Late", "stop")


def test_deleting_a_chat_hangs_up_on_its_live_answer(site):
    question, visitor = site.script(Reply("Half", Stall())), site.visitor().new()
    tab = visitor.send(question).follow().read_text("Half")
    assert visitor.post("delete/", site.uvicorn).status_code == 302
    assert tab.outcome()[1] in ("cancelled", "interrupted")
    eventually(site.asked[question][0].hung_up.is_set)


def test_the_admin_shows_a_transcript_and_lets_nobody_edit_it(site):
    visitor = site.visitor().new().send(question := site.script("<img src=x> and *more*"))
    visitor.follow().outcome()
    admin, root = site.visitor("admin@example.com"), "/admin/streamfold/conversation/"
    assert question in admin.get(root).text
    page = admin.get(f"{root}{visitor.id}/change/").text
    assert "&lt;img src=x&gt; and <em>more</em>" in page and " tokens" in page and 'name="title"' not in page
    assert admin.post(f"{root}{visitor.id}/change/", title="Mine").status_code == 403
    assert admin.get(f"{root}add/").status_code == 403
    code = """
        client.chat(conversation := Conversation.objects.create(), messages=["The first", *["More"] * 300])
        result = conversation.pk
    """
    assert "The first</div>" in admin.get(f"{root}{site.shell(code)}/change/").text.partition("Transcript")[2]


def test_the_admin_shows_why_a_question_got_no_answer(site):
    visitor = site.visitor().new().send(site.script(ErrorReply(500, "node <7> is on fire")))
    visitor.follow().outcome()
    page = site.visitor("admin@example.com").get(f"/admin/streamfold/conversation/{visitor.id}/change/")
    assert "node &lt;7&gt; is on fire" in page.text


def test_a_later_try_that_never_ended_does_not_keep_the_error_before_it(site):
    visitor = set_limit(site.visitor(root="/limited/").new(), 0)
    assert visitor.send(site.script("Fine")).follow().outcome() == ("", "error")
    set_limit(visitor, 1000).post("proceed/")
    assert visitor.follow().outcome() == ("Fine", "stop")
    code = """
        conversation = Conversation.objects.get(pk=pk)
        conversation.entries.filter(step="end").order_by("number").last().delete()
        with client.chat(conversation)._log.read() as history:
            result = repr(history.last.failure)
    """
    assert site.shell(code, pk=visitor.id) == "None"


def test_a_damaged_conversation_gets_a_plain_sentence(site):
    visitor = site.visitor().new().send(site.script("Fine"))
    visitor.follow().outcome()
    site.shell(
        'result = Conversation.objects.get(pk=pk).entries.filter(number=1).update(data="{")', pk=visitor.id
    )
    for response in visitor.get(), visitor.post("send/", message="More"):
        assert (response.status_code, response.text) == (503, "The request failed.")
