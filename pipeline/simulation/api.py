"""The world's API server as the actuator sees it, and the executor that its calls go through."""

import functools
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from pipeline.model.base import SECOND, Millis, StowageError
from pipeline.model.control import Pause
from pipeline.model.nodes import Node
from pipeline.model.pods import Pod
from pipeline.model.ports import Announcement, EvictionResult, TransientError
from pipeline.model.selectors import Taint
from pipeline.model.volumes import VolumeClaim
from pipeline.simulation.checker import Checker
from pipeline.simulation.controllers import Controllers
from pipeline.simulation.faults import Faults
from pipeline.simulation.world import World, is_healthy, is_live

DETACH: Millis = 3 * SECOND
SLOWEST_CALL: Millis = 3 * SECOND


class Faulty(Protocol):
    faults: Faults


Server = TypeVar("Server", bound=Faulty)
Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


def unreliable(
    call: Callable[Concatenate[Server, Arguments], Answer],
) -> Callable[Concatenate[Server, Arguments], Answer]:
    """The call may fail before it takes effect, or after."""

    @functools.wraps(call)
    def attempt(server: Server, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Answer:
        if server.faults.strikes("failed-call"):
            raise TransientError("the connection was refused")
        answer = call(server, *arguments, **options)
        if server.faults.strikes("lost-answer"):
            raise TransientError("the answer was lost")
        return answer

    return attempt


class Calls(Executor):
    """Runs a call at once, or under faults a little later, when its caller may be dead."""

    def __init__(self, world: World, faults: Faults) -> None:
        self.world, self.faults = world, faults
        self.made = 0

    def submit(self, fn: Callable[..., Answer], /, *args: Any, **kwargs: Any) -> Future[Answer]:
        future: Future[Answer] = Future()
        self.made += 1

        def run() -> None:
            try:
                if future.set_running_or_notify_cancel():
                    future.set_result(fn(*args, **kwargs))
            except StowageError as error:  # any other is a bug, and ends the run
                future.set_exception(error)

        if self.faults.strikes("slow-call"):
            self.world.after(self.faults.random.randrange(SLOWEST_CALL), run)
        else:
            run()
        return future


class ApiServer:
    def __init__(self, world: World, faults: Faults, controllers: Controllers, checker: Checker) -> None:
        self.world, self.faults, self.controllers, self.checker = world, faults, controllers, checker
        self.breaker_trips: list[str] = []
        self._detached: dict[tuple[str, str], Millis] = {}  # when each claim's volume lets go of each node
        world.observe(Pod, self._pod_changed)

    @unreliable
    def node(self, name: str) -> Node | None:
        return self.world.all(Node).get(name)

    @unreliable
    def pod(self, key: str) -> Pod | None:
        return self.world.all(Pod).get(key)

    @unreliable
    def pods_on(self, node: str) -> list[Pod]:
        return list(self.world.pods_on[node].values())

    @unreliable
    def attached_volumes(self, node: str) -> set[str]:
        keys = [key for pod in self.world.pods_on[node].values() for key in pod.claims]
        keys += [key for (host, key), time in self._detached.items() if host == node and time > self.world.now]
        claims = self.world.all(VolumeClaim)
        return {claims[key].volume for key in keys if key in claims}

    @unreliable
    def mark(self, node: str, taints: tuple[Taint, ...]) -> None:
        self.checker.writing()
        if found := self.world.all(Node).get(node):
            self.world.update(
                found, taints=(*(t for t in found.taints if not t.key.startswith("stowage.sh/")), *taints)
            )

    @unreliable
    def evict(self, pod: Pod) -> EvictionResult:
        self.checker.writing()
        if (latest := self.world.latest(pod)) is None:
            return "gone"
        if is_live(latest) and latest.phase == "Running":
            budgets = self.controllers.budgets_of(latest.shape)
            for budget in budgets:
                is_spare = budget.always_allow_unhealthy or budget.healthy >= budget.desired_healthy
                if len(budgets) > 1 or not (budget.allowed if is_healthy(latest) else is_spare):
                    return "refused"
        self.checker.evicting(latest)
        self.controllers.delete(latest, "EvictionByEvictionAPI")
        return "evicted"

    @unreliable
    def delete(self, pod: Pod, grace: Millis) -> None:
        self.checker.writing()
        if latest := self.world.latest(pod):
            self.checker.deleting(latest)
            self.controllers.delete(latest)

    @unreliable
    def is_paused(self) -> bool:
        return bool(self.world.all(Pause))

    @unreliable
    def pause(self, reason: str) -> None:
        self.checker.writing()
        if not self.world.all(Pause):
            self.breaker_trips.append(reason)
            self.world.put(Pause("pause", reason))

    def announce(self, announcement: Announcement) -> None:
        self.checker.writing()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and not new:
            self._detached.update({(old.node, key): self.world.now + DETACH for key in old.claims})
