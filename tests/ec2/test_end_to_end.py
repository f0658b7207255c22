"""`stowage run --act --provider ec2` on moto, with the real API server, scheduler and controllers."""

import pytest

from pipeline.log.base import scan
from pipeline.model import names
from pipeline.model.events import encode
from pipeline.services.transport import open_log
from tests.ec2.cloud import SECRET, Machines, ec2_pool, homes
from tests.stack import wait_until
from tests.stack.manifests import deployment, pdb

PATIENCE = 180  # the first run compiles the kernels


@pytest.fixture
def machines(account, live_cluster, types):
    with Machines(account, live_cluster, types) as running:
        yield running


@pytest.fixture
def run(account, stowage, catalog_file, tmp_path, live_cluster, machines):
    def start(pool, *workloads):
        live_cluster.load([account.node_class(), pool, *workloads])
        arguments = account.run_arguments(catalog_file, tmp_path)
        return stowage(*arguments, "--lease", "5s", env={"AWS_ENDPOINT_URL": account.endpoint})

    return start


def test_a_gaudi_pod_gets_an_instance_with_its_hugepages_which_goes_when_the_pod_does(
    run, account, live_cluster, tmp_path
):
    training = deployment("train")
    wanted = {"habana.ai/gaudi": "8", "memory": "50Gi", "hugepages-2Mi": "21000Mi"}
    training["spec"]["template"]["spec"]["containers"][0]["resources"] = {"limits": wanted}
    service = run(ec2_pool(annotations={"stowage.sh/hugepages": "2Mi=50%"}), training)

    [home] = wait_until(lambda: homes(live_cluster), "the pod to run", PATIENCE)
    [instance] = account.instances()
    assert (instance["InstanceId"], instance["InstanceType"]) == (home, "dl1.24xlarge")
    assert b"echo 10500 > /sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages" in account.user_data(instance)

    live_cluster.patch("Deployment", "train", {"spec": {"replicas": 0}})
    wait_until(lambda: not account.instances() and not live_cluster.list("Node"), "the instance to go", PATIENCE)
    assert len(account.instances(["terminated"])) == 1
    with open_log(f"sqlite:///{tmp_path}/state.db", None) as log:
        stored = b"".join(encode(each.entry().record) for each in scan(log, [0]))
    stored += b"".join(path.read_bytes() for path in tmp_path.glob("state.db*")) + service.log_text().encode()
    assert b"ClientToken" in stored
    assert (
        SECRET.encode() not in stored and b"TUlNRS1W" not in stored and b"Q29udGVudC1U" not in stored
    )  # nor in base64


def test_a_spot_node_is_replaced_and_drained_and_so_is_one_that_is_deleted_or_drifts(run, account, live_cluster):
    run(ec2_pool("spot"), deployment("web", replicas=3, cpu="500m"), pdb("web"))

    def all_on_one_node_other_than(old):
        found = homes(live_cluster)
        is_alone = [each["InstanceId"] for each in account.instances()] == found[:1] and len(
            live_cluster.list("Node")
        ) == 1
        return len(found) == 3 and is_alone and old not in found and found[0]

    first = wait_until(lambda: all_on_one_node_other_than(None), "the pods to run", PATIENCE)
    account.interrupt(first)
    # At the notice's deadline the node would go undrained, so the wait ends short of it.
    second = wait_until(lambda: all_on_one_node_other_than(first), "the spot node's replacement", 110)
    assert account.queued() == 0
    live_cluster.delete("Node", second)
    third = wait_until(lambda: all_on_one_node_other_than(second), "the deleted node's replacement", PATIENCE)
    live_cluster.patch("EC2NodeClass", "default", {"spec": {"userData": "#!/bin/sh\necho changed\n"}})
    wait_until(lambda: all_on_one_node_other_than(third), "the drifted node's replacement", PATIENCE)
    assert b"echo changed" in account.user_data(account.instances()[0])
    assert len(account.instances(["terminated"])) == 3


def test_a_crash_between_launch_and_record_leaves_exactly_one_instance(run, account, live_cluster, monkeypatch):
    from moto.ec2.models.fleets import FleetsBackend

    create_fleet, victims = FleetsBackend.create_fleet, []

    def launch_and_kill(*args, **kwargs):
        fleet = create_fleet(*args, **kwargs)
        if victims:
            victims.pop().kill()  # before it hears the answer
        return fleet

    monkeypatch.setattr(FleetsBackend, "create_fleet", launch_and_kill)
    victims.append(service := run(ec2_pool(), deployment("web")))
    wait_until(lambda: account.instances() and not service.running, "the launch and the crash", PATIENCE)
    service.start()
    [home] = wait_until(lambda: homes(live_cluster), "the pod to run", PATIENCE)
    wait_until(
        lambda: names.INITIALIZED in live_cluster.get("Node", home)["metadata"]["labels"], "the new process to lead"
    )
    assert [each["InstanceId"] for each in account.instances(["running", "terminated"])] == [home]
