import pytest

from pipeline.processors.pacing import LONGEST_REST, STARVED_AFTER, Pacer

START = 1_000_000
NONE = frozenset()


@pytest.fixture
def pacer():
    """One that has just closed a full round."""
    pacer = Pacer(deadline=15_000)
    pacer.see(START, 0, NONE, True)
    assert pacer.due(START) == "full"
    pacer.open(START, "full")
    pacer.close(START, 0)
    return pacer


def run(pacer, until, see=lambda now: (0, NONE, True)):
    """The time and kind of each round, if every shard answers at once."""
    rounds = []
    for now in range(START, START + until, 50):
        pacer.see(now, *see(now - START))
        if kind := pacer.due(now):
            pacer.open(now, kind)
            pacer.close(now, 0)
            rounds.append((now - START, kind))
    return rounds


def test_a_quiet_cluster_has_ever_fewer_rounds(pacer):
    assert [at // 1000 for at, _ in run(pacer, 200_000)] == [1, 2, 4, 8, 16, 32, 64, 124, 184]


def test_a_change_is_followed_at_once_but_no_more_than_once_a_second(pacer):
    rounds = run(pacer, 43_000, lambda now: (max(0, now - 40_000), NONE, True))
    assert [at for at, _ in rounds if at > 32_000] == [40_050, 41_050, 42_050]


def test_pending_pods_are_batched_and_one_that_stays_pending_is_not_urgent_again(pacer):
    rounds = run(pacer, 20_000, lambda now: (0, frozenset("ab"[: (now >= 100) + (now >= 300)]), True))
    assert [at for at, kind in rounds if kind == "urgent"] == [600]


def test_a_pod_that_came_during_a_long_round_does_not_wait_again(pacer):
    pacer.see(START, 0, NONE, True)
    pacer.open(START + 5000, "urgent")
    pacer.close(START + 6200, 0)
    pacer.see(START + 6200, 1, frozenset("a"), True)
    assert pacer.due(START + 6200) == "urgent"


def test_a_stream_of_pending_pods_neither_waits_for_ever_nor_shuts_out_consolidation(pacer):
    rounds = run(pacer, 130_000, lambda now: (now, frozenset([str(now)]), True))
    assert [at for at, _ in rounds[:3]] == [1000, 2050, 3100]
    assert "full" in dict(rounds).values()


def test_an_incomplete_view_has_only_the_odd_round(pacer):
    assert run(pacer, 70_000, lambda now: (now, frozenset([str(now)]), False)) == [(LONGEST_REST, "full")]


def test_a_round_waits_for_its_shards_until_the_deadline(pacer):
    pacer.open(START, "full")
    assert pacer.may_close(START, 0)
    assert (pacer.may_close(START + 14_999, 1), pacer.may_close(START + 15_000, 1)) == (False, True)


def test_urgent_work_cuts_a_round_short_unless_none_has_finished_for_long(pacer):
    def is_cut(now):
        pacer.open(now, "full")
        pacer.see(now, 0, frozenset([str(now)]), True)
        assert not pacer.may_close(now + 100, 1)
        return pacer.may_close(now + 400, 1)

    assert is_cut(START)
    pacer.close(START + 400, 1)
    assert pacer.due(START + 400) == "urgent"
    assert not is_cut(START + 1000 + STARVED_AFTER)
