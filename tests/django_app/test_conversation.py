"""`Conversation` as a chat's store, in a shell."""

import json

from support import DATA, run_python, sse

from streamfold.testing import CallTool, HttpReply, Reply, Stall


def test_a_chat_goes_on_from_the_database_and_is_billed_in_one_query(site):
    question = site.script("Oslo \0 is north.", "Lima", "Lima again")
    told, title, columns, usage = site.shell(
        """
        from chats import told
        from django.db.models import Sum

        conversation = Conversation.objects.create()
        client.chat(conversation).complete(f"  {question}\\0\\nand more")
        conversation.refresh_from_db()
        chat = client.chat(Conversation.objects.get(pk=conversation.pk))
        chat.complete("Next")
        chat.complete(chat.undo())
        conversation.save()  # a stale copy of its row changes nothing in the log
        sums = conversation.entries.aggregate(Sum("input_tokens"), Sum("output_tokens"))
        usage = chat.billed_usage.input_tokens, chat.billed_usage.output_tokens
        result = told(chat.messages), conversation.title, [*sums.values()], usage
        """,
        question=question,
    )
    assert told[1:] == ["Oslo \0 is north.", "Next", "Lima again"]
    assert title == f"{question}\\x00 and more" and columns == usage and all(usage)


def test_the_cost_column_is_the_chats_estimate(site, serve):
    events = [
        {
            "id": "c",
            "model": "m",
            "choices": [{"index": 0, "delta": {"content": "Hi"}, "finish_reason": "stop"}],
        },
        {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2, "cost": 0.00125}},
    ]
    provider = serve(HttpReply(sse(*events, "[DONE]")))
    code = """
        conversation = Conversation.objects.create()
        chat = streamfold.Client("openrouter:m", base_url=url, api_key="k").chat(conversation)
        chat.complete("One"), chat.complete("Two")
        billed = conversation.entries.exclude(cost=None)
        result = [[each.host, each.model, float(each.cost)] for each in billed], float(chat.estimate_cost())
    """
    assert site.shell(code, url=provider.url) == [[["openrouter", "m", 0.00125]] * 2, 0.0025]


def test_an_async_chat_needs_no_sync_to_async(site):
    code = """
        import asyncio, streamfold.aio

        async def main(conversation):
            url = os.environ["SITE_PROVIDER"]
            chat = streamfold.aio.AsyncClient("llama.cpp:m", base_url=url).chat(conversation)
            await chat.complete(question)
            copy = await chat.fork(await Conversation.objects.acreate())
            return [each.text for each in copy.messages]

        result = asyncio.run(main(Conversation.objects.create()))
    """
    assert site.shell(code, question=(question := site.script("Yes"))) == [question, "Yes"]


def test_a_conversation_that_is_not_committed_lives_and_dies_with_its_transaction(site):
    """As in a view under `ATOMIC_REQUESTS`, or in a `TestCase`."""
    code = """
        with django.db.transaction.atomic():
            conversation = Conversation.objects.create()
            chat = client.chat(conversation, tools=[refund], messages=["Hello"])
            result = [chat.complete(question).text, len(chat.messages)]
            django.db.transaction.set_rollback(True)
        result.append(conversation.entries.count())
    """
    question = site.script(Reply(CallTool("refund", {"order": 31})), "Done")
    assert site.shell(code, question=question) == ["Done", 5, 0]


def test_a_transaction_that_holds_the_conversation_does_not_block_its_chat(site):
    code = """
        conversation = Conversation.objects.create()
        with django.db.transaction.atomic():
            conversation.save()
            client.chat(conversation).complete(question)
            django.db.transaction.set_rollback(True)
        result = len(client.chat(conversation).messages)
    """
    # SQLite has one writer at a time, so there the steps can only be part of the transaction.
    assert site.shell(code, question=site.script("Yes")) == (0 if "sqlite" in site.database["ENGINE"] else 2)


def test_a_run_ends_when_its_conversation_is_deleted(site):
    code = """
        conversation = Conversation.objects.create()
        chat, result = client.chat(conversation), []
        for attempt in range(2):
            try:
                for _ in chat.stream(question).iter_text():
                    Conversation.objects.filter(pk=conversation.pk).delete()
            except streamfold.SavedDataError as error:
                result.append(str(error))
        result.append(conversation.entries.count())
    """
    first, second, rows = site.shell(code, question=(question := site.script(Reply("Half", Stall()))))
    assert "changed during this run" in first and "it was deleted" in second
    assert rows == 0 and len(site.asked[question]) == 1


def test_only_one_of_many_writers_gets_a_position(site):
    code = """
        from concurrent.futures import ThreadPoolExecutor

        store = Conversation.objects.create()._chat_store()
        append = lambda at: store.append([{"n": at + 1, "step": "end"}], at, sync=False)
        with ThreadPoolExecutor(8) as threads:
            result = [[*filter(None, threads.map(append, [at] * 8))] for at in (0, 1, 2, 7)]
        result += [store.append([], at, sync=False) for at in (2, 3)]
    """
    assert site.shell(code) == [[1], [2], [3], [], None, 3]


def test_mistakes_and_damage_are_named(site):
    code = """
        def failure(work):
            try:
                work()
            except streamfold.StreamfoldError as error:
                return f"{type(error).__name__}: {error}"

        conversation = Conversation.objects.create()
        client.chat(conversation, messages=["Hello"])
        result = [failure(lambda: client.chat(Conversation()))]
        for data in ("{", '{"type": "chat_row", "version": 9}'):
            conversation.entries.update(data=data)
            result.append(failure(lambda: client.chat(conversation).messages))
    """
    unsaved, torn, newer = site.shell(code)
    assert unsaved.startswith("ConfigError: save the conversation")
    assert torn.startswith("SavedDataError: cannot read row 1 of the conversation") and "not JSON" in torn
    assert "row 1 of the conversation" in newer and "upgrade streamfold" in newer and "file" not in newer


def test_the_committed_sample_of_the_tables_opens(site):
    code = """
        call_command("loaddata", tables, verbosity=0)
        conversation = Conversation.objects.get(title="The sample")
        chats = client.chat(conversation), client.chat(file)
        result = [[streamfold.dumps(each.messages), each.billed_usage, each.pending] for each in chats]
    """
    saved = DATA / "saved"
    stored, filed = site.shell(
        code, tables=str(saved / "django-0001.json"), file=str(saved / "chat-version-1.jsonl")
    )
    assert stored == filed and json.loads(stored[0])["messages"]


def test_the_migrations_are_complete(site):
    site.shell('call_command("makemigrations", "streamfold", check=True, dry_run=True, verbosity=0)')


def test_without_the_app_importing_it_loads_no_model():
    code = "import sys, streamfold.django; print('streamfold.django.models' in sys.modules)"
    assert run_python(code, fresh=True).strip() == "False"


def test_the_apps_released_names_are_kept(site):
    released = {
        "views.ChatViews": "urls get_chat get_queryset start_answer record_answer allow_anonymous "
        "answers section template_name max_message_length max_files max_upload_size",
        "models.Conversation": "owner title section created_at updated_at entries",
        "models.Entry": "conversation host model input_tokens output_tokens cache_read_tokens "
        "cache_write_tokens reasoning_tokens cost created_at",
    }
    names = [f"{owner}.{name}" for owner, members in released.items() for name in members.split()]
    code = "import operator; result = len(operator.attrgetter(*names)(streamfold.django))"
    assert site.shell(code, names=names) == len(names)
