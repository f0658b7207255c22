"""Shuffles pods that are moving anyway between their targets, so that free room ends up used or whole."""

from pipeline.planning.worth import NO_POD, Worth, waste
from pipeline.scheduling.compiled import kernel, step
from pipeline.scheduling.labels import Indices
from pipeline.scheduling.rules import HOST_KEY, Board, World, domain_of, fits, lift, put


@step
def _may_trade(world: World, board: Board, slot: int, plus: int, minus: int, other: int) -> bool:
    """Whether a pod of class `plus` has room here in place of one of `minus`, in the same domains as on `other`."""
    for resource in range(world.request.shape[1]):
        freed = 0 if minus == NO_POD else world.request[minus, resource]
        if world.request[plus, resource] > max(0, board.free[slot, resource] + freed):
            return False
    for member in range(world.member_start[plus], world.member_start[plus + 1]):
        key = world.groups[world.member_of[member], 0]
        if key != HOST_KEY and domain_of(world, board, key, slot) != domain_of(world, board, key, other):
            return False
    return bool(world.reach[world.reach_of[plus], board.row[slot]])


@step
def _exchange(world: World, board: Board, pod: int, there: int, rival: int) -> None:
    here = board.where[pod]
    lift(world, board, pod)
    if rival != NO_POD:
        lift(world, board, rival)
    is_legal = fits(world, board, world.pod_class[pod], there)
    if is_legal:
        put(world, board, pod, there)
        is_legal = rival == NO_POD or fits(world, board, world.pod_class[rival], here)
        lift(world, board, pod)
    put(world, board, pod, there if is_legal else here)
    if rival != NO_POD:
        put(world, board, rival, here if is_legal else there)


@kernel
def polish(world: World, board: Board, worth: Worth, pods: Indices, slots: Indices, steps: int, heat: float) -> None:
    """Random moves and swaps, each taken if it adds less waste than a threshold that falls from `heat` to nothing."""
    seed = 1
    for number in range(steps):
        seed = (seed * 48271) % 2147483647
        pod = pods[seed % len(pods)]
        seed = (seed * 48271) % 2147483647
        pick = seed % (len(pods) + len(slots))
        rival = pods[pick] if pick < len(pods) else NO_POD
        here, there = board.where[pod], board.where[rival] if rival != NO_POD else slots[pick - len(pods)]
        going, coming = world.pod_class[pod], world.pod_class[rival] if rival != NO_POD else NO_POD
        if here == there or going == coming or not _may_trade(world, board, there, going, coming, here):
            continue
        if rival != NO_POD and not _may_trade(world, board, here, coming, going, there):
            continue
        before = waste(world, board, worth, here, NO_POD, NO_POD) + waste(world, board, worth, there, NO_POD, NO_POD)
        after = waste(world, board, worth, here, coming, going) + waste(world, board, worth, there, going, coming)
        if after - before < heat * (steps - number) / steps:
            _exchange(world, board, pod, there, rival)
