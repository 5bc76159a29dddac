"""What `Answers` relies on in a store. Every test runs on every store."""

import json
import threading
import time

import pytest
from support import PATIENCE, eventually, free_port, in_thread
from surfaces.answers.locations import open_answers

import streamfold as sf
from streamfold.django._answers.store import (
    LEASE,
    PAGE_SIZE,
    Head,
    Receipt,
    RecordBatch,
    Update,
    new_answer_id,
)

EARLIER, LATER = sorted([new_answer_id(), new_answer_id()])
#: Seconds: a time that outlasts a test, and one that runs out at once.
LONG, SHORT = 600, 0.001


@pytest.fixture
def store(location):
    return open_answers(location, keep=LONG)._store


def claim(store, answer_id=EARLIER, status="live", *, lease=LEASE, adopt=False, key="chat"):
    return store.claim(key, answer_id, status, lease, adopt=adopt)


def update(start, end, data, *, answer_id=EARLIER, is_last=False, key="chat"):
    return Update(key, answer_id, start, end, data, is_last)


def write(store, *fields, **options):
    [receipt] = store.write([update(*fields, **options)])
    return receipt


def head(store):
    [found] = store.heads(["chat"])
    return found


def stored(store, answer_id=EARLIER, after=0):
    [batches] = store.read([(answer_id, after)])
    return batches


def lapse(store):
    eventually(lambda: not head(store).held)


@pytest.mark.parametrize("adopt", [False, True])
@pytest.mark.parametrize("status", ["reserved", "live"])
def test_a_claim_takes_a_free_key_and_other_workers_see_it(store, location, status, adopt):
    assert head(store) is None
    claimed = claim(store, EARLIER, status, adopt=adopt)
    assert claimed == Head(EARLIER, status, 0, stop_requested=False, held=True)
    assert head(open_answers(location, keep=LONG)._store) == claimed


@pytest.mark.parametrize(("status", "adopt"), [("live", False), ("live", True), ("reserved", False)])
def test_a_claim_of_a_held_key_is_refused_and_changes_nothing(store, status, adopt):
    first = claim(store, EARLIER, status)
    assert claim(store, LATER, adopt=adopt) is None and head(store) == first


@pytest.mark.parametrize("earlier", ["none", "ended", "live"])
def test_a_reservation_does_not_replace_an_answer_that_ended_while_it_was_weighed(store, location, earlier):
    answers = open_answers(location, keep=LONG)
    if earlier != "none":
        claim(store)
        write(store, 0, 1, "a", is_last=earlier == "ended")

    def after_a_whole_answer():
        claim(store, LATER)
        return write(
            store, 1 if earlier == "live" else 0, 2, "b", answer_id=head(store).answer_id, is_last=True
        )

    with pytest.raises(sf.AnswerInProgressError):
        answers._reserve_if("chat", after_a_whole_answer)
    assert answers._reserve_if("chat", lambda: False) is None and head(store).length == 2
    assert answers._reserve_if("chat", lambda: True) == head(store).answer_id


def test_a_reservation_is_adopted_once_with_its_id_and_its_stop(store):
    claim(store, EARLIER, "reserved")
    store.request_stop("chat", EARLIER)
    adopted = claim(store, LATER, adopt=True)
    assert adopted == head(store) == Head(EARLIER, "live", 0, stop_requested=True, held=True)
    assert claim(store, LATER, adopt=True) is None


def test_of_many_claims_at_once_one_gets_the_key(location):
    stores, barrier = [open_answers(location, keep=LONG)._store for _ in range(2)], threading.Barrier(8)

    def race(store):
        barrier.wait(PATIENCE)
        return claim(store, new_answer_id())

    racers = [in_thread(race, store) for store in stores * 4]
    assert list(filter(None, (racer.result(PATIENCE) for racer in racers))) == [head(stores[0])]


def test_a_key_whose_lease_ran_out_goes_to_a_later_answer_and_refuses_the_earlier_one(store):
    claim(store, lease=SHORT)
    lapse(store)
    later = claim(store, LATER)
    assert later == Head(LATER, "live", 0, stop_requested=False, held=True)
    assert write(store, 0, 1, "late") is None
    assert head(store) == later and stored(store) == stored(store, LATER) == []


def test_a_lease_from_before_the_clock_was_set_back_holds_no_key(store):
    claim(store, lease=LONG)
    assert not head(store).held
    assert claim(store, LATER, "reserved", lease=LONG) == head(store)


def test_an_answer_from_a_clock_that_is_behind_still_counts_as_the_later_one(store):
    claim(store, LATER, lease=SHORT)
    lapse(store)
    raised = claim(store, EARLIER).answer_id
    write(store, 0, 1, "new", answer_id=raised, is_last=True)
    assert write(store, 0, 1, "old", answer_id=LATER) is None and head(store).answer_id == raised > LATER


def test_writes_in_order_append_and_the_last_one_frees_the_key(store):
    claim(store)
    assert write(store, 0, 2, "one") == Receipt(2, stop_requested=False)
    assert head(store) == Head(EARLIER, "live", 2, stop_requested=False, held=True)
    assert write(store, 2, 5, "two", is_last=True) == Receipt(5, stop_requested=False)
    assert head(store) == Head(EARLIER, "ended", 5, stop_requested=False, held=False)
    assert stored(store) == [RecordBatch(2, "one"), RecordBatch(5, "two")]


def test_a_write_with_no_data_renews_the_lease_and_may_end_the_answer(store):
    claim(store, lease=SHORT)
    lapse(store)
    assert write(store, 0, 0, "").length == 0 and head(store).held
    assert write(store, 0, 0, "", is_last=True).length == 0
    assert head(store).status == "ended" and stored(store) == []


@pytest.mark.parametrize("end", [2, 3], ids=["the same", "with newer events"])
def test_a_doubled_write_adds_nothing(store, end):
    claim(store)
    write(store, 0, 2, "one")
    assert write(store, 0, end, "again").length == 2
    assert head(store).length == 2 and stored(store) == [(2, "one")]


def test_the_write_after_a_lost_one_adds_nothing_and_says_where_to_start(store):
    claim(store)
    write(store, 0, 2, "one")
    assert write(store, 4, 6, "three", is_last=True).length == 2
    assert head(store) == Head(EARLIER, "live", 2, stop_requested=False, held=True)
    assert write(store, 2, 6, "two and three", is_last=True).length == 6
    assert head(store).status == "ended" and stored(store) == [(2, "one"), (6, "two and three")]


def test_a_write_that_was_overtaken_adds_nothing(store):
    claim(store)
    write(store, 0, 4, "one and two")
    assert write(store, 0, 2, "one").length == 4
    assert head(store).length == 4 and stored(store) == [(4, "one and two")]


@pytest.mark.parametrize("late", [update(0, 1, "one"), update(1, 2, "two", is_last=True), update(2, 2, "")])
def test_a_late_write_does_not_reopen_an_ended_answer(store, late):
    claim(store)
    write(store, 0, 1, "one")
    write(store, 1, 2, "two", is_last=True)
    ended = head(store)
    assert store.write([late]) == [Receipt(2, stop_requested=False)]
    assert head(store) == ended and stored(store) == [(1, "one"), (2, "two")]


@pytest.mark.parametrize("went_back", [False, True], ids=["to nothing", "to an earlier answer"])
def test_an_answer_that_the_store_lost_is_created_again_from_its_start(store, went_back):
    if went_back:
        claim(store)
        write(store, 0, 3, "old", is_last=True)
    assert write(store, 3, 4, "two", answer_id=LATER).length == 0
    assert head(store) == Head(LATER, "live", 0, stop_requested=False, held=True)
    assert write(store, 0, 4, "one and two", answer_id=LATER).length == 4
    assert stored(store, LATER) == [(4, "one and two")]


def test_a_write_is_refused_while_another_producer_holds_the_key(store):
    held = claim(store)
    assert write(store, 0, 1, "one", answer_id=LATER) is None and head(store) == held


def test_a_write_is_refused_after_a_later_answer_has_ended(store):
    claim(store, LATER)
    write(store, 0, 1, "new", answer_id=LATER, is_last=True)
    assert write(store, 0, 1, "old") is None and head(store).answer_id == LATER


def test_of_two_lost_answers_with_one_key_in_one_write_the_first_gets_it(store):
    updates = [update(0, 1, "new", answer_id=LATER), update(0, 2, "old")]
    assert store.write(updates) == [Receipt(1, stop_requested=False), None]
    assert head(store).answer_id == LATER and stored(store) == []


def test_one_call_serves_many_answers_in_the_order_asked(store):
    text, key = 'é "\\ \n 🙂', 'ké"y'
    claim(store)
    claim(store, LATER, key=key)
    updates = [
        update(0, 3, text, answer_id=LATER, key=key),
        update(0, 1, "refused", answer_id=new_answer_id()),
        update(0, 2, "one"),
    ]
    assert [receipt and receipt.length for receipt in store.write(updates)] == [3, None, 2]
    heads = store.heads([key, "absent", "chat", key])
    assert [found and found.answer_id for found in heads] == [LATER, None, EARLIER, LATER]
    positions = [(LATER, 0), (new_answer_id(), 0), (EARLIER, 0), (LATER, 3)]
    assert store.read(positions) == [[(3, text)], [], [(2, "one")], []]


def test_a_read_has_one_page_of_the_batches_that_end_after_the_position(store):
    batches = [RecordBatch(2 * number, f"batch {number}") for number in range(1, PAGE_SIZE + 3)]
    claim(store)
    for batch in batches:
        write(store, batch.end - 2, batch.end, batch.data)
    assert stored(store, after=0) == stored(store, after=1) == batches[:PAGE_SIZE]
    assert stored(store, after=2) == batches[1 : PAGE_SIZE + 1]
    assert stored(store, after=2 * PAGE_SIZE) == batches[PAGE_SIZE:]
    assert stored(store, after=batches[-1].end) == []


def test_a_stop_reaches_the_producer_with_each_later_write(store):
    claim(store)
    store.request_stop("chat", EARLIER)
    assert head(store) == Head(EARLIER, "live", 0, stop_requested=True, held=True)
    assert write(store, 0, 1, "one") == write(store, 1, 1, "") == Receipt(1, stop_requested=True)


def test_a_replaced_answer_can_still_be_read_and_its_stop_spares_the_later_one(store):
    store.request_stop("chat", EARLIER)
    assert head(store) is None
    claim(store)
    store.request_stop("chat", EARLIER)
    write(store, 0, 1, "old", is_last=True)
    claim(store, LATER)
    store.request_stop("chat", EARLIER)
    assert head(store) == Head(LATER, "live", 0, stop_requested=False, held=True)
    assert (stored(store), stored(store, LATER)) == ([(1, "old")], [])


def test_the_time_to_keep_an_answer_counts_from_its_end(location):
    store = open_answers(location, keep=0.05)._store
    claim(store)
    write(store, 0, 1, "one")
    time.sleep(0.15)
    assert head(store).held and stored(store) == [(1, "one")]
    write(store, 1, 2, "two", is_last=True)
    eventually(lambda: head(store) is None)
    claim(store, LATER, key="other")  # tables are purged when a key is claimed
    eventually(lambda: stored(store) == [])


@pytest.mark.parametrize("kind", ["sqlite", "redis", "postgres"])
def test_every_method_of_a_store_that_is_out_of_reach_raises_answer_store_error(kind, tmp_path, monkeypatch):
    monkeypatch.setattr("streamfold.django._answers.database_store.STORE_TIMEOUT", 0)
    port = free_port()
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": "away", "HOST": "127.0.0.1", "PORT": port}
    locations = {"sqlite": tmp_path, "redis": f"redis://127.0.0.1:{port}", "postgres": json.dumps(database)}
    store = open_answers(locations[kind])._store
    for method in (claim, head, stored):
        with pytest.raises(sf.AnswerStoreError):
            method(store)
    with pytest.raises(sf.AnswerStoreError):
        write(store, 0, 1, "one")
    with pytest.raises(sf.AnswerStoreError):
        store.request_stop("chat", EARLIER)
