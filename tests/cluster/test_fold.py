"""One log gives one state at each barrier, however it arrives and wherever the fold starts."""

from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from pipeline.cluster.alignment import Aligner, Entry
from pipeline.cluster.state import State
from pipeline.model.base import SECOND, StowageError
from pipeline.model.control import Settings
from pipeline.model.decisions import RoundClosed, RoundOpened
from pipeline.model.events import WATCHED_KINDS, Gone, Listing, Synced
from pipeline.model.nodes import Node
from pipeline.model.pods import Pod
from tests.cluster.logs import PARTITIONS, in_order, interleaved, logs

seeds = st.integers(0, 1000).map(Random)


def at_barriers(arrivals, state=None, batch=1):
    """Each round's number, with the digest and the checkpoint at its barrier."""
    aligner, reached = Aligner(state or State(PARTITIONS)), []
    for first in range(0, len(arrivals), batch):
        for entry in arrivals[first : first + batch]:
            aligner.add(entry)
        for item in aligner.advance():
            if isinstance(item, RoundOpened):
                reached.append((item.number, aligner.state.digest(), aligner.state.checkpoint()))
    assert aligner.waiting == 0
    return reached


def final_state(log):
    at_barriers(in_order(log), state := State(PARTITIONS))
    return state


def current_events(entries):
    """The events of one partition, without those of a writer that had been superseded there."""
    records = [entry.record for entry in entries if entry.record]
    for place, record in enumerate(records):
        if all(earlier.epoch <= record.epoch for earlier in records[:place] if earlier.writer == record.writer):
            yield from record.events


@given(logs(), seeds, st.sampled_from([0, 0.3]), st.integers(1, 50))
def test_any_interleaving_batching_and_repeats_give_the_same_states(log, random, repeats, batch):
    assert at_barriers(interleaved(log, random, repeats), batch=batch) == at_barriers(in_order(log))


@given(logs(), seeds)
def test_a_record_counts_once_however_often_it_arrives(log, random):
    aligner, counted = Aligner(State(PARTITIONS)), []
    for entry in interleaved(log, random, repeats=0.5):
        aligner.add(entry)
        counted += [item[:2] for item in aligner.advance() if isinstance(item, Entry)]
    assert len(counted) == len(set(counted))
    assert aligner.state.offsets == [len(entries) for entries in log]


@given(logs(), seeds)
def test_the_fold_stops_exactly_at_each_whole_barrier_and_at_no_torn_one(log, random):
    events = [list(current_events(entries)) for entries in log]
    whole = set.intersection(*({e.number for e in each if isinstance(e, RoundOpened)} for each in events))
    reached = at_barriers(interleaved(log, random))
    assert [number for number, _, _ in reached] == sorted(whole)
    for number, _, checkpoint in reached:
        last_folded = [part[end - 1] for part, end in zip(log, State.restore(checkpoint).offsets, strict=True)]
        assert [entry.record.events[0].number for entry in last_folded] == [number] * PARTITIONS


@given(logs())
def test_each_object_is_the_last_word_of_a_writer_that_was_not_superseded(log):
    latest = {}
    for event in (event for entries in log for event in current_events(entries)):
        if isinstance(event, Pod | Node):
            latest[type(event).__name__, event.key] = event
        elif isinstance(event, Gone):
            latest.pop((event.kind, event.key), None)
    assert {(type(each).__name__, each.key): each for each in final_state(log).objects()} == latest


@given(logs(), seeds)
def test_a_fold_from_any_checkpoint_goes_on_as_the_original_did(log, random):
    reached = at_barriers(in_order(log))
    place = random.randrange(len(reached))
    _, digest, checkpoint = reached[place]
    restored = State.restore(checkpoint)
    assert (restored.digest(), restored.checkpoint()) == (digest, checkpoint)
    assert at_barriers(interleaved(log, random), restored) == reached[place + 1 :]


@given(logs(), seeds)
def test_the_digest_notices_any_one_object_and_forgets_what_was_undone(log, random):
    state = final_state(log)
    state.fold([Node("e")], 0)
    digest, chosen = state.digest(), random.choice(state.objects())
    for change in replace(chosen, uid="another"), Gone(type(chosen).__name__, chosen.key):
        state.fold([change], 0)
        assert state.digest() != digest
        state.fold([chosen], 0)
        assert state.digest() == digest


@given(logs(), st.data())
def test_a_checkpoint_that_is_cut_short_is_refused(log, data):
    checkpoint = final_state(log).checkpoint()
    with pytest.raises(StowageError, match="cannot be decoded"):
        State.restore(checkpoint[: data.draw(st.integers(0, len(checkpoint) - 1))])


def test_only_the_successor_of_the_last_round_is_taken():
    state = State.of([RoundClosed(1, 0, 0, ""), RoundClosed(3, 1, 0, ""), RoundClosed(2, 1, 0, "")])
    assert state.ledger.last_round == 3


def test_lost_records_leave_the_view_incomplete_until_a_full_relist_has_ended():
    state = State.of([Settings(mode="act"), Synced(WATCHED_KINDS)])
    assert state.incompleteness(SECOND) == ""
    state.lose(0, 5)
    state.fold([Listing(WATCHED_KINDS[:1]), Listing(WATCHED_KINDS[1:]), Synced(WATCHED_KINDS)], SECOND)
    assert "were lost" in state.incompleteness(SECOND)
    state.fold([Listing(WATCHED_KINDS)], SECOND)
    assert "still being listed" in state.incompleteness(SECOND)
    state.fold([Synced(WATCHED_KINDS)], SECOND)
    assert state.incompleteness(SECOND) == ""
    assert "not been heard from" in state.incompleteness(2 * SECOND + state.settings.stale_after)
