"""A provider with no cloud behind it: a machine is a Node object. Something else, such as kwok, plays its kubelet."""

from pipeline.model import names
from pipeline.model.base import StowageError
from pipeline.model.decisions import Launch
from pipeline.model.outcomes import Launched
from pipeline.model.ports import Api, Instance, PermanentError, create, fetch
from pipeline.providers.objects import NODE_POOLS, NODES, as_instance, launched_by_us, quantities, remove_objects

SCHEME = "kwok://"


class RealMachinesError(StowageError):
    pass


class SimulatedProvider:
    def __init__(self, api: Api) -> None:
        self._api = api

    def refuse_real_machines(self) -> None:
        for node in self._api.call("GET", NODES, query={"resourceVersion": "0"}).get("items") or ():
            if not node["spec"].get("providerID", "").startswith(SCHEME):
                raise RealMachinesError(
                    f"--provider simulated is for trials, and node {node['metadata']['name']} is a real machine: "
                    f"its providerID does not start with {SCHEME}"
                )

    def prepare(self, decision: str, launch: Launch) -> str:
        return launch.name  # the Node's name is the token

    def launch(self, decision: str, launch: Launch, request: str) -> Launched:
        if (pool := fetch(self._api, f"{NODE_POOLS}/{launch.pool}")) is None:
            raise PermanentError(f"NodePool {launch.pool} is gone")
        template, choice = pool["spec"]["template"], launch.choices[0]
        marks = {names.DECISION: decision, names.LAUNCH: launch.name, "kwok.x-k8s.io/node": "fake"}
        node = {
            "metadata": {
                "name": request,
                "labels": launch.labels | {names.HOSTNAME: request},
                "annotations": template.get("metadata", {}).get("annotations", {}) | marks,
            },
            # No startup taints, since nothing here would take them off. The API server adds the not-ready one.
            "spec": {"providerID": SCHEME + request, "taints": template["spec"].get("taints", [])},
            "status": {"capacity": quantities(launch.capacity), "allocatable": quantities(launch.allocatable)},
        }
        create(self._api, NODES, node)
        return Launched(
            decision, launch.name, SCHEME + request, choice.instance_type, choice.zone, choice.capacity_type
        )

    def check(self, launch: Launch, launched: Launched) -> Launched:
        if fetch(self._api, f"{NODES}/{launch.name}") is None:
            raise PermanentError(f"node {launch.name} was deleted before it was Ready")
        return launched

    def terminate(self, instance: Instance) -> None:
        if not instance.provider_id.startswith(SCHEME):
            raise PermanentError(f"node {instance.node} is a real machine: its providerID does not start with {SCHEME}")
        remove_objects(self._api, Instance("", instance.node or instance.launch, instance.claim))

    def instances(self) -> list[Instance]:
        nodes = launched_by_us(self._api, NODES)
        return [as_instance(node, node["spec"].get("providerID", ""), node["metadata"]["name"]) for node in nodes]
