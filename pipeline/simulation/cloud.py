"""A cloud whose machines boot in virtual time, as the actuator's provider."""

from msgspec.structs import replace

from pipeline.model import names
from pipeline.model.base import MINUTE, SECOND, Millis
from pipeline.model.control import Notice
from pipeline.model.decisions import Choice, Launch
from pipeline.model.nodes import Node, NodeClaim
from pipeline.model.outcomes import Launched
from pipeline.model.pools import NodePool
from pipeline.model.ports import Instance, PermanentError, ShortageError
from pipeline.model.selectors import Taint
from pipeline.model.volumes import AttachLimits
from pipeline.simulation.api import unreliable
from pipeline.simulation.checker import Checker
from pipeline.simulation.faults import Faults
from pipeline.simulation.world import World

REGISTER: Millis = 2 * SECOND
BOOT: Millis = 20 * SECOND
SPOT_WARNING: Millis = 2 * MINUTE
NOT_READY = Taint("node.kubernetes.io/not-ready", names.NO_SCHEDULE)


def launched_node(world: World, launch: Launch, choice: Choice, name: str) -> Node:
    """The Ready node that one of a launch's choices gives."""
    labels, capacity, allocatable = launch.labels, launch.capacity, launch.allocatable
    planned = launch.choices[0].instance_type
    if choice.instance_type != planned:
        kind, pages = world.types[choice.instance_type], launch.hugepages
        labels = {key: value for key, value in labels.items() if key not in world.types[planned].labels} | kind.labels
        capacity, allocatable = kind.capacity | pages, kind.allocatable | pages
        taken = sum(size for resource, size in allocatable.items() if resource.startswith(names.HUGEPAGES_PREFIX))
        allocatable[names.MEMORY] -= taken
    where = {
        names.INSTANCE_TYPE: choice.instance_type,
        names.ZONE: choice.zone,
        names.CAPACITY_TYPE: choice.capacity_type,
    }
    labels = labels | where | {alias: where[key] for alias, key in names.LABEL_ALIASES.items() if key in where}
    labels |= {names.HOSTNAME: name, names.POOL: launch.pool, names.REGISTERED: "true", names.INITIALIZED: "true"}
    pool = world.all(NodePool).get(launch.pool)
    return Node(
        name, f"uid-{name}", labels, allocatable, capacity, pool.taints if pool else (), f"kwok://{name}", world.now
    )


def copy_attach_limits(world: World, node: Node) -> None:
    """A new node runs the storage drivers that the others do."""
    if others := next(iter(world.all(AttachLimits).values()), None):
        world.put(AttachLimits(node.key, others.by_driver))


class Cloud:
    def __init__(self, world: World, faults: Faults, checker: Checker) -> None:
        self.world, self.faults, self.checker = world, faults, checker
        self.machines = {node.provider_id or node.key: node for node in world.all(Node).values()}
        self.launched = self.terminated = self.short_lived = 0
        self._answers: dict[str, Launched | PermanentError] = {}  # by request
        self._shrunk: dict[str, bool] = {}  # by instance type: whether its nodes have less room than the catalog says
        self._claims = {claim.provider_id: claim for claim in world.all(NodeClaim).values()}

    def cost(self) -> int:
        return sum(self.world.price_of(node) or 0 for node in self.machines.values())

    def prepare(self, decision: str, launch: Launch) -> str:
        # A new token each time, so that an actuator that fails to store its request launches twice.
        return f"token-{self.world.serial()}"

    @unreliable
    def launch(self, decision: str, launch: Launch, request: str) -> Launched:
        self.checker.writing()
        if request not in self._answers:
            self._answers[request] = self._answer(decision, launch)
        if isinstance(answer := self._answers[request], PermanentError):
            raise answer
        return answer

    @unreliable
    def check(self, launch: Launch, launched: Launched) -> Launched:
        if launched.provider_id not in self.machines:
            raise PermanentError("the machine is gone")
        return launched

    @unreliable
    def terminate(self, instance: Instance) -> None:
        self.checker.writing()
        if node := self.machines.get(instance.provider_id or instance.node):
            self.checker.terminating(node)
            self.terminated += 1
            self.short_lived += names.LAUNCH in node.marks
            self._end(node)

    @unreliable
    def instances(self) -> list[Instance]:
        nodes = self.world.all(Node)
        return [
            Instance(
                key, n.key if n.key in nodes else "", "", n.marks[names.DECISION], n.marks[names.LAUNCH], n.created
            )
            for key, n in self.machines.items()
            if names.LAUNCH in n.marks and names.DECISION in n.marks
        ]

    def reclaim(self, node: Node) -> None:
        """Give notice, and take the machine when it runs out."""
        deadline = self.world.now + SPOT_WARNING
        self.world.put(Notice(node.provider_id, "Interrupted", "the spot machine is reclaimed", deadline))
        self.world.after(SPOT_WARNING, self._end, node)

    def _answer(self, decision: str, launch: Launch) -> Launched | PermanentError:
        world, faults, choices = self.world, self.faults, launch.choices
        if faults.strikes("failed-launch"):
            return PermanentError("the launch was refused")
        if faults.strikes("no-capacity"):
            choices = choices[faults.random.randint(1, len(choices)) :]
        if not choices:
            return ShortageError("there is no such machine now")
        choice = choices[0]
        node = launched_node(world, launch, choice, f"node-{world.serial()}")
        marks = {names.LAUNCH: launch.name, names.DECISION: decision}
        node = replace(node, marks=marks | ({names.HUGEPAGES: "sized"} if launch.hugepages else {}))
        if choice.instance_type not in self._shrunk:
            self._shrunk[choice.instance_type] = faults.strikes("joins-smaller")
        if self._shrunk[choice.instance_type]:
            real = world.types[choice.instance_type].allocatable
            node = replace(
                node, allocatable=node.allocatable | {r: real[r] * 4 // 5 for r in (names.CPU, names.MEMORY)}
            )
        self.checker.launching(decision, launch.name, node)
        self.machines[node.provider_id] = node
        self.launched += 1
        # One that never joins may get as far as registering.
        joins = not faults.strikes("never-joins")
        if joins or faults.random.random() < 0.5:
            world.after(REGISTER, self._register, node, joins)
        return Launched(
            decision, launch.name, node.provider_id, choice.instance_type, choice.zone, choice.capacity_type
        )

    def _register(self, node: Node, joins: bool) -> None:
        if node.provider_id in self.machines:
            copy_attach_limits(self.world, node)
            self.world.put(replace(node, ready=False, taints=(*node.taints, NOT_READY)))
            if joins:
                self.world.after(BOOT - REGISTER, self._boot, node)

    def _boot(self, node: Node) -> None:
        if latest := self.world.latest(node):
            self.world.update(node, ready=True, taints=tuple(taint for taint in latest.taints if taint != NOT_READY))

    def _end(self, node: Node) -> None:
        world = self.world
        self.machines.pop(node.provider_id or node.key, None)
        notice = world.all(Notice).get(node.provider_id)
        for item in (node, self._claims.pop(node.provider_id, None), AttachLimits(node.key), notice):
            if item:
                world.remove(item)
