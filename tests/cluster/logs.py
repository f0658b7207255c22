"""Random logs over a few keys, so that events collide, and the ways in which they may arrive."""

from hypothesis import strategies as st

from pipeline.cluster.alignment import Entry
from pipeline.log.base import pack
from pipeline.model import names
from pipeline.model.base import MINUTE
from pipeline.model.control import Shortage
from pipeline.model.decisions import Decision, Move, RoundClosed, RoundOpened
from pipeline.model.events import FORMAT_VERSION, WATCHED_KINDS, Gone, Listing, Record, Synced
from pipeline.model.nodes import Node
from pipeline.model.outcomes import Evicted, Progress
from pipeline.model.pods import Pod, Shape

PARTITIONS = 3
SHAPES = [Shape("shop", owner, (("pods", 1),)) for owner in ("ReplicaSet/web", "DaemonSet/logs")]

_nodes, _pods = st.sampled_from("ab"), st.sampled_from([f"shop/{name}" for name in "pqrst"])
_uids, _decisions = st.sampled_from("12"), st.sampled_from(["d-1", "d-2", "d-3"])
_kinds = st.sampled_from([WATCHED_KINDS, ("Pod",)])
_room = st.dictionaries(st.sampled_from([names.CPU, names.MEMORY]), st.integers(0, 2))
_steps = st.sampled_from(["watcher", "watcher", "actuator", "round", "round", "torn round", "loss"])
_EVENTS = {
    "watcher": st.one_of(
        st.builds(Pod, _pods, _uids, st.just(SHAPES[0]), _nodes),
        st.builds(Pod, _pods, _uids, st.sampled_from(SHAPES), _nodes | st.just(""), terminating=st.booleans()),
        st.builds(Node, _nodes, allocatable=_room),
        st.builds(Gone, st.just("Pod"), _pods),
        st.builds(Gone, st.just("Node"), _nodes),
        st.builds(Listing, _kinds),
        st.builds(Synced, _kinds),
    ),
    "actuator": st.one_of(
        st.builds(Progress, _decisions, st.sampled_from(["draining", "done", "failed"])),
        st.builds(Evicted, _decisions, _pods, _uids, _nodes),
        st.builds(Shortage, st.just("m5.large/a/spot"), st.integers(0, 30 * MINUTE)),
    ),
}


@st.composite
def logs(draw):
    """The entries of each partition. Writers use any epoch, so many of their records are superseded."""
    log, arbiter, opened, closed = [[] for _ in range(PARTITIONS)], 1, 0, 0

    def append(records):
        for partition, record in records:
            log[partition].append(Entry(partition, len(log[partition]), record))

    append(pack([Node("a"), Node("b")], "watcher", 1, 0, PARTITIONS))
    for minute, step in enumerate(draw(st.lists(_steps, min_size=5, max_size=12)), 1):
        time = minute * MINUTE
        if step in _EVENTS:
            epoch = draw(st.integers(1, 3))
            for later in range(3):
                events = draw(st.lists(_EVENTS[step], min_size=1, max_size=3))
                append(pack(events, step, epoch, time + later, PARTITIONS))
        elif step == "loss":
            append([(draw(st.integers(0, PARTITIONS - 1)), None)])
        elif step == "round":
            opened += 1
            moves = (Move(draw(_pods), draw(_uids), SHAPES[0].workload, "a", draw(_nodes)),)
            decision = Decision(f"d-{opened}", opened, "Underutilized", "", ("a",), moves=moves, pools=("general",))
            for event in RoundOpened(opened, time, 1), RoundClosed(opened, closed, time, "", decisions=(decision,)):
                append(pack([event], "arbiter", arbiter, time, PARTITIONS))
            closed = opened
        else:
            # The arbiter is superseded halfway through a barrier, and the rest of it lands after its successor's epoch.
            opened, reached = opened + 1, draw(st.integers(1, PARTITIONS - 1))
            barrier = draw(st.permutations(pack([RoundOpened(opened, time, 1)], "arbiter", arbiter, time, PARTITIONS)))
            arbiter += 1
            announced = [(part, Record(FORMAT_VERSION, "arbiter", arbiter, time, ())) for part in range(PARTITIONS)]
            append([*barrier[:reached], *announced, *barrier[reached:]])
    append(pack([RoundOpened(opened + 1, 30 * MINUTE, 1)], "arbiter", arbiter, 30 * MINUTE, PARTITIONS))
    return log


def in_order(log):
    return [entry for partition in log for entry in partition]


def interleaved(log, random, repeats=0.0):
    """Each partition keeps its order. With `repeats`, a reader sometimes goes back to an earlier offset."""
    read, arrivals = [0] * len(log), []
    while unread := [part for part, entries in enumerate(log) if read[part] < len(entries)]:
        part = random.choice(unread)
        if random.random() < repeats:
            arrivals += log[part][random.randint(0, read[part]) : read[part]]
        arrivals.append(log[part][read[part]])
        read[part] += 1
    return arrivals
