"""A follower ends up with the arbiter's state, whatever it has missed."""

import threading
from contextlib import contextmanager

import msgspec

from pipeline.cluster.alignment import Aligner
from pipeline.cluster.state import State
from pipeline.log.base import Mark, scan
from pipeline.model.decisions import RoundClosed, RoundOpened
from pipeline.model.events import Gone
from pipeline.model.pods import Pod
from pipeline.services.follower import Follower
from pipeline.services.monitoring import Stalls
from pipeline.services.recording import trim_log
from pipeline.store import positions
from tests.stack import wait_until
from tests.streaming.records import pod, publish

PODS = [pod(f"p{n}") for n in range(20)]


@contextmanager
def following(follower):
    stop = threading.Event()
    thread = threading.Thread(target=follower.run, args=(stop,))
    thread.start()
    try:
        yield follower
    finally:
        stop.set()
        publish(follower.log, Gone("Pod", "wakes/the-reader"))
        thread.join()


def caught_up(follower):
    ends = follower.log.bounds().ends
    assert follower.wait_for(lambda: follower.is_live and follower.state.offsets == ends, 60)
    return follower.state


def folded(log, state=None):
    aligner = Aligner(state or State(log.partitions))
    for stored in scan(log, aligner.state.offsets):
        aligner.add(stored.entry())
    list(aligner.advance())
    return aligner.state


def checkpoint(log, state, time=1):
    log.save_checkpoint(time, state.offsets, state.checkpoint())
    return log.checkpoints()[-1]


def is_damaged(state):
    return "were lost" in state.incompleteness(0)


def test_it_starts_from_a_checkpoint_once_the_log_is_trimmed(log):
    publish(log, *PODS)
    state = folded(log)
    log.trim(checkpoint(log, state))
    publish(log, Gone("Pod", PODS[0].key))
    with following(Follower(log)) as follower:
        assert caught_up(follower).digest() == folded(log, state).digest()
        assert len(follower.state.all(Pod)) == 19


def test_a_damaged_checkpoint_gives_way_to_the_one_before(embedded):
    publish(embedded, *PODS)
    embedded.trim(checkpoint(embedded, folded(embedded)))
    embedded.save_checkpoint(2, embedded.bounds().ends, b"\xc1 damaged")
    with following(Follower(embedded)) as follower:
        assert (len(caught_up(follower).all(Pod)), is_damaged(follower.state)) == (20, False)


def test_a_hole_is_crossed_by_a_checkpoint_or_else_damages_the_view(embedded):
    publish(embedded, *PODS[:10])
    follower, state = Follower(embedded), folded(embedded)
    with following(follower):
        caught_up(follower)
    publish(embedded, *PODS[10:])
    embedded.trim(checkpoint(embedded, folded(embedded, state)))
    with following(follower):
        assert (len(caught_up(follower).all(Pod)), is_damaged(follower.state)) == (20, False)
    generation = follower.generation
    publish(embedded, pod("lost"))
    embedded.trim(Mark(0, 0, tuple(embedded.bounds().ends)))
    with following(follower):
        assert is_damaged(caught_up(follower)) and follower.generation > generation


def test_one_that_differs_from_the_arbiter_takes_its_checkpoint(embedded):
    publish(embedded, *PODS)
    with following(Follower(embedded)) as follower:
        caught_up(follower)
        arbiters = folded(embedded)
        arbiters.fold([msgspec.structs.replace(PODS[0], node="elsewhere")], 0)
        publish(embedded, RoundOpened(1, 1000, 1), writer="arbiter")
        publish(embedded, RoundClosed(1, 0, 1000, folded(embedded, arbiters).digest()), writer="arbiter")
        assert follower.wait_for(lambda: follower.is_diverged, 60)
        assert follower.agreed == [0, 0]
        checkpoint(embedded, arbiters)
        wait_until(lambda: not follower.is_diverged)
        assert caught_up(follower).digest() == folded(embedded, arbiters).digest()


def test_agreement_with_the_arbiter_lasts_until_records_are_lost(embedded):
    publish(embedded, *PODS)
    with following(follower := Follower(embedded)):
        caught_up(follower)
        publish(embedded, RoundOpened(1, 1000, 1), writer="arbiter")
        arbiters = folded(embedded)
        publish(embedded, RoundClosed(1, 0, 1000, arbiters.digest()), writer="arbiter")
        caught_up(follower)
        assert follower.agreed == arbiters.offsets
    publish(embedded, Gone("Pod", PODS[0].key))
    embedded.trim(Mark(0, 0, tuple(embedded.bounds().ends)))
    with following(follower):
        assert (is_damaged(caught_up(follower)), follower.agreed) == (True, [0, 0])


def test_the_log_is_trimmed_only_as_far_as_age_and_every_consumer_allow(sqlite, embedded):
    def trimmed_to(before, materializer, history):
        with sqlite.begin() as connection:
            for consumer, offset in ((positions.MATERIALIZER, materializer), (positions.HISTORY, history)):
                place = positions.Position(offset, {})
                positions.write(connection, consumer, embedded.identity, {0: place, 1: place})
        trim_log(sqlite, embedded, before)
        return embedded.bounds().starts

    for time in (10, 20, 30):
        publish(embedded, *PODS)
        checkpoint(embedded, folded(embedded), time)
    assert trimmed_to(before=9, materializer=3, history=3) == [0, 0]
    assert trimmed_to(before=99, materializer=0, history=3) == [0, 0]
    assert trimmed_to(before=99, materializer=3, history=1) == [1, 1]
    assert trimmed_to(before=25, materializer=3, history=3) == [2, 2]


def test_liveness_means_that_offsets_advance_while_there_is_lag():
    stalls = Stalls()
    assert stalls.see(0, {("fold", 0): 5, ("fold", 1): 5, ("fold", 2): 5}) == []
    assert stalls.see(500, {("fold", 0): 5, ("fold", 1): 6}) == ["the fold is stuck at offset 5 of partition 0"]
    assert stalls.see(501, {("fold", 2): 5}) == []
