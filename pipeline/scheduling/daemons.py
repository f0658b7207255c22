"""The pods that DaemonSets will put on a node."""

from collections.abc import Iterable

from msgspec.structs import replace

from pipeline.cluster.state import State
from pipeline.model.pods import DaemonSet, LimitRange, Pod, RuntimeClass, Shape


def daemon_shapes(state: State, daemon_pods: Iterable[Pod]) -> list[Shape]:
    """Each DaemonSet's newest pod, since admission may have changed it, or else its template with defaults."""
    newest: dict[str, Pod] = {}
    for pod in sorted(daemon_pods, key=lambda pod: (pod.created, pod.key)):
        newest[f"{pod.shape.namespace}/{pod.shape.owner.partition('/')[2]}"] = pod
    daemon_sets = state.all(DaemonSet)
    shapes = []
    # Input with no DaemonSet objects at all still shows their pods.
    for key in sorted(daemon_sets or newest):
        if key not in newest:
            shapes.append(_with_defaults(state, daemon_sets[key]))
            continue
        shape = newest[key].shape
        # The controller overwrites a pod's node affinity with the name of its node.
        terms = daemon_sets[key].template.placement.node_terms if daemon_sets else ()
        shapes.append(replace(shape, placement=replace(shape.placement, node_terms=terms)))
    return shapes


def _with_defaults(state: State, daemon_set: DaemonSet) -> Shape:
    namespace, _, name = daemon_set.key.partition("/")
    requests, placement = dict(daemon_set.template.requests), daemon_set.template.placement
    ranges = [each for key, each in state.all(LimitRange).items() if key.startswith(f"{namespace}/")]
    for resource, containers in daemon_set.unset:
        default = max((each.default_requests.get(resource, 0) for each in ranges), default=0)
        requests[resource] = requests.get(resource, 0) + containers * default
    if runtime := state.all(RuntimeClass).get(daemon_set.runtime_class):
        requests |= {resource: requests.get(resource, 0) + more for resource, more in runtime.overhead.items()}
        placement = replace(
            placement,
            node_selector=placement.node_selector + runtime.node_selector,
            tolerations=placement.tolerations + runtime.tolerations,
        )
    asked = tuple(sorted(item for item in requests.items() if item[1]))
    return replace(daemon_set.template, owner=f"DaemonSet/{name}", requests=asked, placement=placement)
