"""Pieces of messages."""

from collections.abc import Sequence
from functools import lru_cache

from pipeline.model import names
from pipeline.model.base import Price
from pipeline.model.pods import HostPort, PodTerm, Shape, Spread
from pipeline.model.quantity import show_amounts, show_price
from pipeline.model.selectors import Selector
from pipeline.scheduling.topology import Shunned, Source


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[str], most: int = 3) -> str:
    shown = [*items[:most], *([f"{len(items) - most:,} more"] if len(items) > most else [])]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def show_consolidation(node_count: int, pod_count: int, launched_types: Sequence[str], saving: Price) -> str:
    nodes, pods = counted(node_count, "node"), counted(pod_count, "pod")
    if launched_types:
        gain = f"saves {show_price(saving)}" if saving > 0 else "makes room for the decisions that follow"
        return f"replacing {nodes} by {listed(launched_types)} moves {pods} and {gain}"
    if pod_count:
        return f"there is room elsewhere for the {pods} of {nodes}, and removing that saves {show_price(saving)}"
    return f"the node is empty, and removing it saves {show_price(saving)}"


def show_rule(source: Source) -> str:
    match source:
        case Spread():
            return f"its topology spread by {source.topology_key} (maxSkew {source.max_skew})"
        case Shunned(term, workload):
            return f"the anti-affinity by {term.topology_key} of {workload}"
        case HostPort():
            return f"its host port {source.port}/{source.protocol}, which another pod holds"
        case PodTerm():
            return f"its pod affinity or anti-affinity by {source.topology_key} to {show_terms([source.selector])}"


def show_against(shape: Shape, resource: str, asked: int, *others: int) -> list[str]:
    """A request, with the resource's name, and what it is compared with, all in the unit that the pod used."""
    units = dict(shape.units)
    first, *rest = show_amounts(resource, asked, *others, suffix=units.get(resource, ""))
    if resource.startswith(names.ATTACHMENTS_PREFIX):
        return [f"{first} volumes of {resource.removeprefix(names.ATTACHMENTS_PREFIX)} attached", *rest]
    if resource == names.PODS:
        return ["a place among the node's pods", *rest]
    return [first if resource == names.CPU else f"{first}{'' if first.isdigit() else ' of'} {resource}", *rest]


@lru_cache(maxsize=1 << 14)
def show_size(shape: Shape) -> str:
    asked = [show_against(shape, name, amount)[0] for name, amount in shape.requests if name != names.PODS]
    return ", ".join(asked) or "no requests"


def show_terms(terms: Sequence[Selector]) -> str:
    return " or ".join(", ".join(map(str, term)) or "anything" for term in terms)


def show_preferences(shape: Shape) -> str:
    placement = shape.placement
    kinds = [f"ScheduleAnyway spread by {each.topology_key}" for each in placement.spreads if not each.required]
    kinds += [f"preferred pod anti-affinity by {each.topology_key}" for each in placement.anti_affinity if each.weight]
    kinds += [f"preferred pod affinity by {each.topology_key}" for each in placement.affinity if each.weight]
    kinds += [f"preferred node affinity for {show_terms([each.selector])}" for each in placement.preferred_nodes]
    return listed(kinds)
