"""The provider and its chores on a real API server, with a fold that the test brings up to date."""

import contextlib
import time

import msgspec

from pipeline.cluster.state import State
from pipeline.model.catalog import Catalog
from pipeline.model.control import Settings
from pipeline.model.decisions import Choice, Launch
from pipeline.model.events import WATCHED_KINDS, Gone, Synced
from pipeline.model.nodes import Node
from pipeline.planning.lifecycle import retirements
from pipeline.providers.ec2.options import Ec2Options
from pipeline.providers.ec2.provider import Ec2Provider
from pipeline.providers.ec2.registrar import Registrar
from pipeline.providers.ec2.upkeep import Upkeep
from pipeline.watcher.client import connect
from pipeline.watcher.convert import from_dict, from_dicts
from tests.ec2.cloud import booted_node, ec2_pool, provider_id
from tests.stack.manifests import node

CHOICES = (
    Choice("m5.large", "us-east-1a", "on-demand", 96_000),
    Choice("m5a.large", "us-east-1b", "on-demand", 98_000),
)
SPOT = tuple(msgspec.structs.replace(choice, capacity_type="spot") for choice in CHOICES)


def a_launch(name="new-1", choices=CHOICES, labels=None, **fields):
    return Launch(name, "general", choices, labels or {}, {}, {}, fields.pop("requests", {}), **fields)


class Rig:
    def __init__(self, account, cluster, aws, types, pool=None, adopt=(), **class_spec):
        self.account, self.cluster, self.aws, self.types = account, cluster, aws, types
        cluster.load([account.node_class(**class_spec), pool or ec2_pool()])
        self.api = connect(str(cluster.kubeconfig))
        self.options = Ec2Options(account.name, interruption_queue=account.name, adopt=adopt)
        self.state = State.of([Settings(mode="act", provider="ec2"), Catalog("catalog", tuple(types.values()))])
        self.restart()

    def restart(self):
        """Forget all that a process would."""
        self.provider = Ec2Provider(self.aws, self.api, self.options, from_dict, lambda: self.types)
        self.upkeep = Upkeep(
            self.provider, self.aws, self.api, self.options, self.view, lambda events: self.publish(events)
        )
        self.registrar = Registrar(self.aws, self.api, self.options, self.view)

    def view(self):
        return contextlib.nullcontext(self.state)

    def publish(self, events):
        self.state.fold(events, time.time_ns() // 10**6)

    def watch(self):
        gone = [Gone("Node", key) for key in self.state.all(Node)]
        kinds = ("Node", "NodeClaim", "NodePool", "EC2NodeClass")
        listed = [{"kind": kind, **raw} for kind in kinds for raw in self.cluster.list(kind)]
        self.publish([*gone, *from_dicts(listed), Synced(WATCHED_KINDS)])

    def register(self):
        self.watch()
        self.registrar.register_nodes()
        self.watch()

    def launch(self, launch=None):
        launch = launch or a_launch()
        return self.provider.launch("d-1", launch, self.provider.prepare("d-1", launch))

    def join(self, launch=None):
        """The name of a new node, which is also its instance's id."""
        launched = self.launch(launch)
        [instance] = [each for each in self.account.instances() if provider_id(each) == launched.provider_id]
        self.cluster.create(booted_node(self.account, instance, self.types))
        self.register()
        return instance["InstanceId"]

    def join_stranger(self, **tags):
        instance = self.account.run_instance(**tags)
        return self.cluster.create(
            node(instance["InstanceId"], instance_type="m5.large", providerID=provider_id(instance))
        )

    def survey(self):
        self.restart()
        self.watch()
        self.upkeep.follow_classes()
        self.upkeep.survey()
        return self.retirements()

    def retirements(self):
        self.watch()
        return retirements(self.state, time.time_ns() // 10**6)
