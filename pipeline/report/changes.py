"""What laying changed NodePools, node classes or overlays over a cluster would do."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from pipeline.cluster.state import State
from pipeline.model.base import StowageError
from pipeline.model.control import Unreadable
from pipeline.model.events import AnyObject
from pipeline.model.nodes import Node, NodeClaim
from pipeline.model.plan import Changes, Plan
from pipeline.model.pods import Pod
from pipeline.model.pools import NodeClass, NodeOverlay, NodePool
from pipeline.planning.lifecycle import drift_of
from pipeline.report.figures import cost_of


def check_changes(changed: Sequence[AnyObject]) -> None:
    """A check of a pull request must not pass because it understood none of it."""
    if unreadable := [f"{found.key} in {found.message}" for found in changed if isinstance(found, Unreadable)]:
        raise StowageError(f"--with cannot be read: {'; '.join(unreadable[:5])}")
    if not any(isinstance(found, NodePool | NodeClass | NodeOverlay) for found in changed):
        raise StowageError("--with holds no NodePool, node class or NodeOverlay")


def compare(
    cluster: Sequence[AnyObject], changed: Sequence[AnyObject], make_plan: Callable[[list[AnyObject]], Plan]
) -> tuple[Plan, Changes]:
    """The plan for the changed cluster, and how its end differs from that of the cluster as it is."""
    replaced = {f"{type(found).__name__}/{found.key}" for found in changed}
    readable = [found for found in cluster if not (isinstance(found, Unreadable) and found.key in replaced)]
    state = State.of([*readable, *changed])
    drifted = _drifted(State.of(cluster), state)
    without, plan = make_plan(list(cluster)), make_plan(state.objects())
    settled = make_plan(_after_losing(state, drifted)) if drifted else plan
    stuck_without, stuck = ({unplaced.pod for unplaced in each.unschedulable} for each in (without, settled))
    return plan, Changes(
        cost_without=cost_of(without.after),
        cost_with=cost_of(settled.after),
        drifted=drifted,
        unplaced=tuple(unplaced for unplaced in settled.unschedulable if unplaced.pod not in stuck_without),
        newly_placed=tuple(sorted(stuck_without - stuck)),
    )


def _drifted(old: State, new: State) -> dict[str, str]:
    causes = ((name, _drift(old, new, node)) for name, node in sorted(new.all(Node).items()))
    return {name: cause for name, cause in causes if cause}


def _drift(old: State, new: State, node: Node) -> str:
    """Why the change would have this node replaced. Drift that was there already is not the change's doing."""
    was, pool = old.all(NodePool).get(node.pool), new.all(NodePool).get(node.pool)
    if pool is None:
        return ""
    if (cause := drift_of(pool, node)) and (was is None or cause != drift_of(was, node)):
        return cause
    if was and was.template_hash != pool.template_hash:
        return f"the template of NodePool {pool.key} changes"
    old_class, new_class = (state.all(NodeClass).get(pool.node_class) for state in (old, new))
    if old_class and new_class and old_class.spec_hash != new_class.spec_hash:
        return f"{pool.node_class.replace('/', ' ').strip()} changes"
    return ""


def _after_losing(state: State, lost: dict[str, str]) -> list[AnyObject]:
    """The cluster without these nodes, and with their pods waiting for a place."""
    provider_ids = {state.all(Node)[name].provider_id for name in lost} - {""}
    left: list[AnyObject] = []
    for found in state.objects():
        match found:
            case Node() if found.key in lost:
                pass
            case NodeClaim() if found.node in lost or found.provider_id in provider_ids:
                pass
            case Pod() if found.node in lost:
                if not (found.shape.stays_with_node or found.terminating or found.phase == "Finished"):
                    left.append(replace(found, node="", phase="Pending", ready=False, started=0, unschedulable=True))
            case _:
                left.append(found)
    return left
