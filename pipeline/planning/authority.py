"""Which pools Stowage may change."""

from pipeline.model import names
from pipeline.model.control import Settings
from pipeline.model.pools import NodePool


def why_not_acted_on(settings: Settings, pool: NodePool | None) -> str:
    """The empty string if decisions on this pool are carried out. None is the nodes of no pool."""
    if settings.mode == "observe":
        return "Stowage is observing: it was started without --act"
    if settings.mode == "plan":
        return ""
    if pool is None:
        return "the node belongs to no NodePool"
    if settings.provider == "karpenter" and not pool.opted_in:
        return f"the pool has not opted in with consolidateAfter: Never and the annotation {names.CONSOLIDATE_AFTER}"
    return ""
