"""The way out: pausing, and taking our marks off the cluster. None of it needs more than the Kubernetes API."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from pipeline.model import names
from pipeline.model.base import StowageError
from pipeline.model.ports import Api, ApiError, Json, amend, create, fetch

_CONFIG_MAPS = f"/api/v1/namespaces/{names.PAUSE_NAMESPACE}/configmaps"
_PAUSE = f"{_CONFIG_MAPS}/{names.PAUSE_NAME}"
_NODES = "/api/v1/nodes"
_CLAIMS = "/apis/karpenter.sh/v1/nodeclaims"
_OUR_KEYS = {
    names.DECISION, names.LAUNCH, names.ADOPTED, names.HUGEPAGES, names.POOL_HASH, names.CLASS_HASH,
    names.EXPIRE_AFTER, names.GRACE_PERIOD,
}  # fmt: skip


def reason_for_pause(api: Api) -> str | None:
    """None: there is no pause."""
    found = fetch(api, _PAUSE)
    return None if found is None else str((found.get("data") or {}).get("reason", ""))


def pause(api: Api, reason: str) -> bool:
    """Says whether the pause is new. It is an object that no chart or repository holds, so no sync reverts it."""
    return create(api, _CONFIG_MAPS, {"metadata": {"name": names.PAUSE_NAME}, "data": {"reason": reason}})


def resume(api: Api) -> bool:
    """Says whether there was a pause."""
    return fetch(api, _PAUSE, "DELETE") is not None


def untaint(api: Api) -> int:
    """Take our taints off every node, and say from how many."""
    return _amend_all(api, _NODES, with_taints)


def release(api: Api) -> tuple[int, int]:
    """Take all that is ours off the Nodes and the NodeClaims, and say from how many of each."""
    return _amend_all(api, _NODES, _without_marks), _amend_all(api, _CLAIMS, _without_marks)


def with_taints(item: Json, ours: Sequence[Json] = ()) -> Json:
    """The patch that leaves a node with just these taints of ours. Empty if it has just those."""
    taints = item["spec"].get("taints") or []
    if [taint for taint in taints if taint["key"] in names.OUR_TAINTS] == list(ours):
        return {}
    return {"spec": {"taints": [*(taint for taint in taints if taint["key"] not in names.OUR_TAINTS), *ours]}}


def _without_marks(item: Json) -> Json:
    metadata, changes = item["metadata"], Json()
    for part in ("annotations", "labels"):
        # What a user wrote under our prefix, in a NodePool's template say, is theirs.
        if ours := [key for key in metadata.get(part) or () if key in _OUR_KEYS]:
            changes[part] = dict.fromkeys(ours)
    if names.FINALIZER in (finalizers := metadata.get("finalizers") or []):
        changes["finalizers"] = [finalizer for finalizer in finalizers if finalizer != names.FINALIZER]
    return with_taints(item) | ({"metadata": changes} if changes else {})


def _amend_all(api: Api, collection: str, patch_for: Callable[[Json], Json]) -> int:
    marked = [item["metadata"]["name"] for item in _items(api, collection) if patch_for(item)]
    with ThreadPoolExecutor(16) as pool:
        attempts = {name: pool.submit(amend, api, f"{collection}/{name}", patch_for) for name in marked}
    if failed := {name: error for name, attempt in attempts.items() if (error := attempt.exception())}:
        name = min(failed)
        raise StowageError(f"{len(failed)} of {len(marked)} objects keep their marks, such as {name}: {failed[name]}")
    return len(marked)


def _items(api: Api, collection: str) -> Iterator[Json]:
    query = {"limit": "500"}
    while True:
        try:
            page = api.call("GET", collection, query=query)
        except ApiError as error:
            if error.status == 404 and collection == _CLAIMS:  # Karpenter's kinds are not installed
                return
            raise
        yield from page.get("items") or ()
        if not (token := page["metadata"].get("continue")):
            return
        query = query | {"continue": token}
