"""The isolation and restarts that the other tests rely on."""

import psycopg
import pytest

from tests.stack import Postgres, is_ready, wait_until
from tests.stack.manifests import deployment, node, node_claim, node_class, node_pool, pdb


def test_pods_run_only_on_nodes_that_join_and_a_wipe_leaves_nothing(live_cluster):
    live_cluster.kubelets.joins = lambda node: node["metadata"]["name"] != "stuck"
    nodes = [node("good", ready=False), node("stuck", ready=False)]
    workload = [deployment("web", 3, namespace="shop"), pdb("web", "shop")]
    live_cluster.load([node_class(), node_pool(), *nodes, node_claim(nodes[0]), *workload])
    live_cluster.patch("Node", "stuck", {"metadata": {"finalizers": ["karpenter.sh/termination"]}})

    wait_until(lambda: sum(map(is_ready, live_cluster.list("Pod"))) == 3, "the pods to be Ready")
    assert {pod["spec"]["nodeName"] for pod in live_cluster.list("Pod")} == {"good"}

    live_cluster.wipe()
    assert [kind for kind in ("Node", "NodePool", "NodeClaim", "Deployment") if live_cluster.list(kind)] == []
    assert live_cluster.get("Namespace", "shop") is None


def test_a_wipe_deletes_topics_and_groups_with_live_members(kafka, kafka_address):
    from kafka import KafkaConsumer

    with kafka.admin() as admin:
        admin.create_topics({"events": {"num_partitions": 1, "replication_factor": 1}}, wait_for_metadata=True)
        member = KafkaConsumer(bootstrap_servers=kafka_address, group_id="g", heartbeat_interval_ms=30_000)
        # A member that joins before it knows the topic is given nothing, and does not look again for minutes.
        wait_until(lambda: member.partitions_for_topic("events"), "the topic to show")
        member.subscribe(["events"])
        wait_until(lambda: member.poll(100) or member.assignment(), "the member to join")
        kafka.wipe()
        assert "events" not in admin.list_topics()
        assert admin.list_groups() == []
        member.close(autocommit=False, timeout_ms=100)


def test_postgres_with_tls_refuses_plaintext_and_keeps_its_data_through_a_kill():
    with Postgres(tls=True, password="p@ss") as server:
        url = server.create_database().replace("+psycopg", "")
        server.kill()
        server.start()
        psycopg.connect(url, sslmode="verify-full", sslrootcert=str(server.ca_file)).close()
        with pytest.raises(psycopg.OperationalError, match="no encryption"):
            psycopg.connect(url, sslmode="disable")
