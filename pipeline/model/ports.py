"""What the actuator needs of the outside world. Every call may block, and may be made from any thread."""

from collections.abc import Callable
from typing import Any, Literal, Protocol, TypeAlias

from pipeline.model.base import Millis, StowageError, Value
from pipeline.model.decisions import Choice, Launch
from pipeline.model.nodes import Node
from pipeline.model.outcomes import Launched
from pipeline.model.pods import Pod
from pipeline.model.selectors import Taint

Json: TypeAlias = dict[str, Any]
EvictionResult: TypeAlias = Literal["evicted", "gone", "refused"]


class TransientError(StowageError):
    """The call may or may not have taken effect, and is made again. Any other exception is treated alike."""


class PermanentError(StowageError):
    """Nothing was launched or terminated, and asking again would not help."""


class ShortageError(PermanentError):
    """The cloud has no such machine now."""

    def __init__(self, message: str, choices: tuple[Choice, ...] = ()) -> None:
        super().__init__(message)
        self.choices = choices  # those that are short; empty: all of the launch's


class Instance(Value, frozen=True):
    """A machine, with whatever is known of it. One that never joined has no node."""

    provider_id: str
    node: str = ""
    claim: str = ""  # its NodeClaim
    decision: str = ""  # that launched it
    launch: str = ""
    created: Millis = 0


class Provider(Protocol):
    def prepare(self, decision: str, launch: Launch) -> str:
        """A request with its idempotency token. It launches nothing. It goes into the log, so it holds no user data."""

    def launch(self, decision: str, launch: Launch, request: str) -> Launched:
        """Send a prepared request. However often it is sent, and by whom, there is at most one machine."""

    def check(self, launch: Launch, launched: Launched) -> Launched:
        """Asked now and then until the node joins: what is known by now, or PermanentError if it never will."""

    def terminate(self, instance: Instance) -> None:
        """End the machine, and see to it that its Node and NodeClaim go. What is gone already is no error."""

    def instances(self) -> list[Instance]:
        """The machines that we launched, with their decision and launch. Those that never join are terminated."""


class Announcement(Value, frozen=True):
    """A Kubernetes Event."""

    kind: str  # Node, Pod, ReplicaSet and so on
    key: str
    uid: str
    reason: str
    message: str
    warning: bool = False


class Cluster(Protocol):
    """The live API in the model's terms. Nothing here is read from the fold."""

    def node(self, name: str) -> Node | None: ...

    def pod(self, key: str) -> Pod | None: ...

    def pods_on(self, node: str) -> list[Pod]: ...

    def attached_volumes(self, node: str) -> set[str]:
        """The names of the PersistentVolumes that are still attached to a node."""

    def mark(self, node: str, taints: tuple[Taint, ...]) -> None:
        """Make these the node's only taints under stowage.sh/. A node that is gone is no error.

        The value of the taint names.DISRUPTED is the id of the decision that empties the node.
        """

    def evict(self, pod: Pod) -> EvictionResult:
        """Through the Eviction API, and only the pod with this uid. "refused" is a PodDisruptionBudget's answer."""

    def delete(self, pod: Pod, grace: Millis) -> None:
        """Only for a node whose deadline has come."""

    def is_paused(self) -> bool: ...

    def pause(self, reason: str) -> None: ...

    def announce(self, announcement: Announcement) -> None:
        """Returns at once. It may be dropped."""


class ApiError(TransientError):
    """The API server's refusal. The status is 0 if it gave no answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Api(Protocol):
    """The Kubernetes API as JSON, for the edges that write to it."""

    def call(self, method: str, path: str, body: Json | None = None, query: dict[str, str] | None = None) -> Json:
        """PATCH is a JSON merge patch. Raises ApiError."""


def fetch(api: Api, path: str, method: str = "GET", body: Json | None = None) -> Json | None:
    """Call the API about an object that may be gone. None: it is."""
    try:
        return api.call(method, path, body)
    except ApiError as error:
        if error.status != 404:
            raise
        return None


def create(api: Api, collection: str, body: Json) -> bool:
    """Create an object, unless one of its name is there. Says whether it is new."""
    try:
        api.call("POST", collection, body)
    except ApiError as error:
        if error.status != 409:
            raise
        return False
    return True


def amend(api: Api, path: str, patch_for: Callable[[Json], Json]) -> None:
    """Patch an object as it is now, if it is there. A patch replaces whole lists, so it starts over on a conflict."""
    for tries_left in reversed(range(8)):
        if (item := fetch(api, path)) is None or not (patch := patch_for(item)):
            return
        metadata = patch.get("metadata", {}) | {"resourceVersion": item["metadata"]["resourceVersion"]}
        try:
            fetch(api, path, "PATCH", patch | {"metadata": metadata})
            return
        except ApiError as error:
            if error.status != 409 or not tries_left:
                raise
