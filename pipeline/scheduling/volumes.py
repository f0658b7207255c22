"""What a pod's claims ask of its node."""

from typing import NamedTuple

from pipeline.cluster.state import State
from pipeline.model import names
from pipeline.model.pods import Pod
from pipeline.model.selectors import Requirement, Selector
from pipeline.model.volumes import StorageClass, Volume, VolumeClaim


class Mount(NamedTuple):
    claim: str
    driver: str = ""
    node_terms: tuple[Selector, ...] = ()
    local: bool = False
    problem: str = ""  # why no node can be found for it


def mounts_of(state: State, pod: Pod) -> tuple[Mount, ...]:
    return tuple(_mount(state, key, pod) for key in dict.fromkeys(pod.claims))


def _mount(state: State, key: str, pod: Pod) -> Mount:
    claim = state.all(VolumeClaim).get(key)
    if claim is None:
        return Mount(key, problem="is not in the input")
    if claim.unusable:
        return Mount(key, problem=f"is {claim.unusable}")
    storage_class = state.all(StorageClass).get(claim.storage_class)
    is_made_anew = claim.ephemeral and bool(pod.node) and storage_class and storage_class.waits_for_consumer
    if claim.volume and not is_made_anew:
        volume = state.all(Volume).get(claim.volume)
        if volume is None:
            return Mount(key, problem=f"is bound to the volume {claim.volume}, which is not in the input")
        return Mount(key, volume.driver, volume.node_terms, volume.local or _names_a_host(volume.node_terms))
    if storage_class is None or not storage_class.waits_for_consumer:
        return Mount(key, problem="is not bound, and has no StorageClass that waits for its pod")
    if claim.selected_node and not claim.volume:
        return Mount(key, storage_class.driver, ((Requirement(names.NODE_NAME, "In", (claim.selected_node,)),),))
    return Mount(key, storage_class.driver, storage_class.node_terms)


def _names_a_host(terms: tuple[Selector, ...]) -> bool:
    return bool(terms) and all(
        any(each.key == names.HOSTNAME and each.operator == "In" and len(each.values) == 1 for each in term)
        for term in terms
    )
