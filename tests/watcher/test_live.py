"""The watcher against a real API server. What it publishes is folded, and the fold is what is checked."""

import base64
import contextlib
import socket
import threading

import pytest
from click.testing import CliRunner

from pipeline.cli.main import main
from pipeline.cluster.state import State
from pipeline.model.base import Object, StowageError
from pipeline.model.control import Pause, Unreadable
from pipeline.model.events import WATCHED_KINDS, Gone
from pipeline.model.nodes import Node
from pipeline.model.pods import Pod, Workload
from pipeline.model.pools import NodeClass, NodeOverlay, NodePool
from pipeline.model.ports import ApiError
from pipeline.watcher import feeds, live
from pipeline.watcher.client import connect
from pipeline.watcher.files import read_paths
from pipeline.watcher.live import Watcher, list_cluster
from tests.stack import wait_until
from tests.stack.manifests import deployment, node, node_class, node_pool, pdb, pod


@pytest.fixture(autouse=True)
def _short_watches_and_pages(monkeypatch):
    monkeypatch.setattr(feeds, "WATCH_SECONDS", 1)
    monkeypatch.setattr(feeds, "PAGE_SIZE", 2)
    monkeypatch.setattr(feeds, "_LONGEST_BACKOFF_SECONDS", 0.5)


class Following:
    def __init__(self, client, state=None, after_loss=False):
        self.state, self.events, self._stop = state or State(), [], threading.Event()
        self.watcher = Watcher(client, self._publish, self.state.objects(), sync_interval=0.2)
        self._thread = threading.Thread(target=lambda: self.watcher.run(self._stop, after_loss=after_loss))

    def _publish(self, events):
        self.state.fold(events, 1)
        self.events += events

    def __enter__(self):
        self._thread.start()
        wait_until(lambda: self.events, "the first mark")
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def synced(self):
        return set(self.state.memory.partitions[0].synced)

    def wait_until_whole(self):
        wait_until(lambda: self.synced() == set(WATCHED_KINDS), "every kind to be synced")

    def changes(self):
        return [each for each in self.events if isinstance(each, Object | Gone)]


def controller(kind, name):
    return deployment(name) | {"kind": kind}


def fill(cluster):
    cluster.load([node_class(), node_pool(), node("n"), pdb("a"), *(pod(name, "n") for name in "abcde")])
    cluster.load([controller("ReplicaSet", "web"), controller("StatefulSet", "web")])


def config_map(name):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": "kube-system"}}


def test_the_fold_follows_the_cluster_and_a_restart_publishes_only_differences(cluster):
    fill(cluster)
    with Following(connect()) as first:
        first.wait_until_whole()
        state = first.state
        assert state.objects() == State.of(list_cluster(connect())).objects()
        assert [len(state.all(kind)) for kind in (Pod, Workload, NodeClass)] == [5, 2, 1]
        first.events.clear()
        cluster.patch("Pod", "a", {"metadata": {"annotations": {"of": "no interest"}}})
        cluster.delete("Pod", "b", force=True)
        cluster.load([config_map("other"), config_map("stowage-pause")])
        wait_until(lambda: "default/b" not in state.all(Pod) and state.all(Pause))
        assert {each.key for each in first.changes()} == {"default/b", "kube-system/stowage-pause"}

    cluster.delete("Pod", "c", force=True)
    cluster.delete("StatefulSet", "web", force=True)
    with Following(connect(), state) as second:
        second.wait_until_whole()
        assert set(second.changes()) == {Gone("Pod", "default/c"), Gone("Workload", "default/StatefulSet/web")}


def test_only_a_relist_heals_a_damaged_partition(cluster):
    fill(cluster)
    state = State.of([*list_cluster(connect())])
    state.lose(0, 5)
    with Following(connect(), state) as following:
        wait_until(lambda: getattr(following.events[-1], "kinds", ()) == WATCHED_KINDS)
        assert not following.synced()
    del state.all(Pod)["default/a"]
    state.fold([Node("ghost")], 1)
    with Following(connect(), state, after_loss=True) as following:
        following.wait_until_whole()
    assert state.objects() == State.of(following.events).objects() == State.of(list_cluster(connect())).objects()


def test_an_object_that_turns_unreadable_and_back(cluster):
    cluster.load([node_pool()])
    with Following(connect()) as following:
        following.wait_until_whole()
        for duration, is_unreadable in (("soon", True), ("5m", False)):
            cluster.patch(
                "NodePool", "general", {"metadata": {"annotations": {"stowage.sh/consolidate-after": duration}}}
            )
            wait_until(lambda expected=is_unreadable: bool(following.state.all(Unreadable)) == expected)
            assert "general" in following.state.all(NodePool)


def test_a_custom_kind_may_be_absent_and_installed_later(cluster):
    name = "nodeoverlays.karpenter.sh"
    definition = cluster.get("CustomResourceDefinition", name)
    cluster.delete("CustomResourceDefinition", name)
    wait_until(lambda: not cluster.get("CustomResourceDefinition", name))
    overlay = {"apiVersion": "karpenter.sh/v1alpha1", "kind": "NodeOverlay", "metadata": {"name": "o"}}

    def is_created():
        with contextlib.suppress(Exception):
            return cluster.create(overlay | {"spec": {"requirements": [], "price": "1"}})

    with Following(connect()) as following:
        following.wait_until_whole()
        cluster.create({key: value for key, value in definition.items() if key != "status"})
        wait_until(is_created)
        wait_until(lambda: following.state.all(NodeOverlay))


def test_a_missing_permission_is_named_and_keeps_its_kind_unsynced(cluster):
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "reader"}}
    rules = [
        {"apiGroups": ["", "apps", "storage.k8s.io", "karpenter.sh"], "resources": ["*"], "verbs": ["list", "watch"]},
        {"apiGroups": ["node.k8s.io"], "resources": ["*"], "verbs": ["list"]},
    ]
    binding = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "reader"},
        "subjects": [{"kind": "ServiceAccount", "name": "reader", "namespace": "default"}],
    }
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "reader"}}
    cluster.load(
        [account, rbac | {"kind": "ClusterRole", "rules": rules}, rbac | binding | {"kind": "ClusterRoleBinding"}]
    )
    client = connect(cluster.kubeconfig_for("default", "reader"))
    with Following(client) as following:
        wait_until(lambda: following.synced() == set(WATCHED_KINDS) - {"DisruptionBudget", "RuntimeClass"})
        assert following.watcher.problems() == {
            "PodDisruptionBudget": "missing permission: list poddisruptionbudgets.policy",
            "RuntimeClass": "missing permission: watch runtimeclasses.node.k8s.io",
        }
        with pytest.raises(StowageError, match=r"list poddisruptionbudgets\.policy$"):
            list_cluster(client)
        cluster.patch("ClusterRole", "reader", {"rules": [rules[0] | {"apiGroups": ["*"]}]})
        following.wait_until_whole()
        assert not following.watcher.problems()


class Relay:
    """A TCP relay to the test's API server, which can fall silent without closing anything."""

    def __init__(self, server):
        self.flowing, self._port = threading.Event(), int(server.rpartition(":")[2])
        self.flowing.set()
        self.listener = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while near := self.listener.accept()[0]:
                far = socket.create_connection(("127.0.0.1", self._port))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, target):
        with contextlib.suppress(OSError), source:
            while data := source.recv(65536):
                self.flowing.wait()
                target.sendall(data)


def test_a_silent_connection_stops_the_marks(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(live, "_FRESH_SECONDS", 3)
    fill(cluster)
    relay = Relay(cluster.server)
    relayed = f"https://127.0.0.1:{relay.listener.getsockname()[1]}"
    (tmp_path / "config").write_text(cluster.kubeconfig.read_text().replace(cluster.server, relayed))
    with relay.listener, Following(connect(tmp_path / "config")) as following:
        following.wait_until_whole()
        relay.flowing.clear()
        cluster.delete("Pod", "a", force=True)
        wait_until(lambda: not following.synced(), "the marks to be withdrawn")
        relay.flowing.set()
        wait_until(lambda: "default/a" not in following.state.all(Pod))
        following.wait_until_whole()


def test_what_vanished_while_the_server_was_away_is_found_by_a_relist(cluster, control_plane):
    fill(cluster)
    with Following(connect()) as following:
        following.wait_until_whole()
        control_plane.api_server.kill()
        wait_until(lambda: not following.synced(), "the marks to be withdrawn")
        assert "no answer from the API server" in following.watcher.problems()["Pod"]
        following.events.clear()
        control_plane._etcd("deleterange", {"key": base64.b64encode(b"/registry/pods/default/a").decode()})
        control_plane.api_server.start()  # it remembers no changes, so it answers each watch with 410
        following.wait_until_whole()
        assert following.changes() == [Gone("Pod", "default/a")]


def test_a_failed_publish_ends_the_run(cluster):
    def publish(events):
        if any(isinstance(each, Object) for each in events):
            raise OSError("the log is gone")

    with pytest.raises(OSError, match="the log is gone"):
        Watcher(connect(), publish).run(threading.Event())


def test_a_snapshot_of_the_live_cluster(cluster, tmp_path):
    fill(cluster)
    assert CliRunner().invoke(main, ["snapshot", "-f", str(tmp_path / "s")]).exit_code == 0
    assert State.of(read_paths([tmp_path / "s"])).objects() == State.of(list_cluster(connect())).objects()


def test_the_client(cluster, tmp_path):
    cluster.load([node("n")])
    assert connect().call("PATCH", "/api/v1/nodes/n", {"spec": {"unschedulable": True}})["spec"]["unschedulable"]
    with pytest.raises(ApiError, match='nodes "absent" not found') as refusal:
        connect().call("GET", "/api/v1/nodes/absent")
    assert refusal.value.status == 404
    (tmp_path / "broken").write_text("users: [token: SECRET")
    for kubeconfig, context in ((tmp_path / "absent", None), (tmp_path / "broken", None), (None, "absent")):
        with pytest.raises(StowageError) as failure:
            connect(kubeconfig, context)
        assert "SECRET" not in str(failure.value)
