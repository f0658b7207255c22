"""Launching and terminating, on moto and a real API server. What moto cannot do is scripted with Stubber."""

import json
import time
from types import SimpleNamespace

import pytest
from botocore.awsrequest import AWSResponse

from pipeline.model.control import Shortage
from pipeline.model.decisions import Choice
from pipeline.model.ports import Instance, PermanentError, ShortageError, TransientError
from tests.ec2.cloud import SECRET, provider_id
from tests.ec2.rig import CHOICES, SPOT, a_launch

NOTHING = {"Reservations": []}


def fleet_error(code, choice=None):
    override = {"InstanceType": choice.instance_type, "AvailabilityZone": choice.zone} if choice else {}
    return {"ErrorCode": code, "ErrorMessage": "no", "LaunchTemplateAndOverrides": {"Overrides": override}}


def fleet_instance(subnet):
    placed = {"LaunchTemplateAndOverrides": {"Overrides": {"SubnetId": subnet}}}
    return {"InstanceIds": ["i-0123456789abcdef0"], "InstanceType": "m5a.large", "Lifecycle": "on-demand", **placed}


def template_of(rig, request):
    name = json.loads(request)["LaunchTemplateConfigs"][0]["LaunchTemplateSpecification"]["LaunchTemplateName"]
    versions = rig.account.ec2.describe_launch_template_versions(LaunchTemplateName=name)["LaunchTemplateVersions"]
    return versions[0]["LaunchTemplateData"]


def test_a_launch_follows_its_node_class_and_its_request_holds_no_user_data(make_rig, account):
    disk = {"deviceName": "/dev/xvda", "ebs": {"volumeSize": "100G", "volumeType": "gp3", "encrypted": True}}
    rig = make_rig(tags={"team": "shop"}, blockDeviceMappings=[disk], associatePublicIPAddress=False)
    request = rig.provider.prepare("d-1", a_launch())
    assert not account.instances()
    launched = rig.provider.launch("d-1", a_launch(), request)

    [instance], template = account.instances(), template_of(rig, request)
    assert (launched.provider_id, launched.instance_type) == (provider_id(instance), "m5.large")
    assert (instance["ImageId"], instance["SubnetId"]) == (account.image, account.subnets[0])
    tags = {tag["Key"]: tag["Value"] for tag in instance["Tags"]}
    assert tags.items() >= {"team": "shop", "stowage.sh/decision": "d-1", "stowage.sh/launch": "new-1"}.items()
    assert "karpenter.sh/nodepool" not in tags  # with it, a Karpenter would collect the instance as its garbage
    assert template["IamInstanceProfile"] == {"Name": f"{account.name}-nodes"}
    assert template["MetadataOptions"]["HttpTokens"] == "required"
    assert template["NetworkInterfaces"] == [
        {"DeviceIndex": 0, "Groups": [account.group], "AssociatePublicIpAddress": False}
    ]
    assert template["BlockDeviceMappings"][0]["Ebs"]["VolumeSize"] == 94
    assert SECRET.encode() in account.user_data(instance)
    assert SECRET not in request and "UserData" not in request
    assert rig.provider.instances() == [
        Instance(
            launched.provider_id, decision="d-1", launch="new-1", created=int(instance["LaunchTime"].timestamp() * 1000)
        )
    ]


def test_a_fleet_gets_the_offerings_of_one_capacity_type_that_the_class_can_launch(rig):
    no_subnet, no_image = Choice("m5.large", "us-east-1c", "spot", 1), Choice("m6g.large", "us-east-1a", "spot", 1)
    request = json.loads(rig.provider.prepare("d-1", a_launch(choices=(no_subnet, no_image, *SPOT, *CHOICES))))
    overrides = request["LaunchTemplateConfigs"][0]["Overrides"]
    assert [(each["InstanceType"], each["SubnetId"]) for each in overrides] == list(
        zip(("m5.large", "m5a.large"), rig.account.subnets, strict=True)
    )
    assert request["TargetCapacitySpecification"]["DefaultTargetCapacityType"] == "spot"
    assert request["SpotOptions"] == {"AllocationStrategy": "price-capacity-optimized"}
    with pytest.raises(ShortageError, match=r"no subnet or no image for m6g\.large"):
        rig.provider.prepare("d-1", a_launch(choices=(no_image,)))


def test_a_crash_between_launch_and_record_leaves_exactly_one_instance(rig):
    request = rig.provider.prepare("d-1", a_launch(choices=SPOT))
    first = rig.provider.launch("d-1", a_launch(choices=SPOT), request)
    rig.restart()
    assert rig.provider.launch("d-1", a_launch(choices=SPOT), request) == first
    assert len(rig.account.instances()) == 1


def test_a_repeat_that_ec2_does_not_list_yet_sends_the_same_token(rig, stub):
    request = rig.provider.prepare("d-1", a_launch())
    assert (
        json.loads(request)["ClientToken"] != json.loads(rig.provider.prepare("d-1", a_launch("new-2")))["ClientToken"]
    )
    with stub("ec2") as ec2:
        ec2.add_response("describe_instances", NOTHING)
        ec2.add_client_error("create_fleet", "InternalError", http_status_code=500, expected_params=json.loads(request))
        ec2.add_response("describe_instances", NOTHING)
        ec2.add_response("create_fleet", {"Instances": [fleet_instance(rig.account.subnets[1])]}, json.loads(request))
        ec2.add_response("describe_instances", NOTHING)
        with pytest.raises(TransientError):
            rig.provider.launch("d-1", a_launch(), request)
        rig.restart()
        launched = rig.provider.launch("d-1", a_launch(), request)
        assert launched.provider_id == "aws:///us-east-1b/i-0123456789abcdef0"
        assert rig.provider.check(a_launch(), launched) == launched


def test_fleet_errors_become_shortages_refusals_or_retries(rig, stub):
    request = rig.provider.prepare("d-1", a_launch())

    def outcome(script):
        with stub("ec2") as ec2, pytest.raises((PermanentError, TransientError)) as raised:
            ec2.add_response("describe_instances", NOTHING)
            script(ec2)
            rig.provider.launch("d-1", a_launch(), request)
        return raised.value

    def answered(*errors):
        return outcome(lambda ec2: ec2.add_response("create_fleet", {"Errors": list(errors), "Instances": []}))

    def refused(code, status=400):
        return outcome(lambda ec2: ec2.add_client_error("create_fleet", code, http_status_code=status))

    assert answered(*(fleet_error("InsufficientInstanceCapacity", each) for each in CHOICES)).choices == CHOICES
    assert answered(fleet_error("Unsupported", CHOICES[1]), fleet_error("InvalidAMIID.NotFound")).choices == CHOICES[1:]
    assert refused("VcpuLimitExceeded").choices == CHOICES
    for error in (answered(fleet_error("UnauthorizedOperation", CHOICES[0])), refused("UnauthorizedOperation", 403)):
        assert type(error) is PermanentError and "UnauthorizedOperation" in str(error)
    assert isinstance(refused("RequestLimitExceeded"), TransientError)
    assert isinstance(refused("IdempotentParameterMismatch"), TransientError)
    assert isinstance(refused("InvalidLaunchTemplateName.NotFoundException"), TransientError)


def test_an_offering_that_was_short_rests_even_when_another_was_launched(rig, stub):
    request = rig.provider.prepare("d-1", a_launch())
    answer = {
        "Errors": [fleet_error("InsufficientInstanceCapacity", CHOICES[0])],
        "Instances": [fleet_instance(rig.account.subnets[1])],
    }
    with stub("ec2") as ec2:
        ec2.add_response("describe_instances", NOTHING)
        ec2.add_response("create_fleet", answer)
        assert rig.provider.launch("d-1", a_launch(), request).instance_type == "m5a.large"
    rig.upkeep.report_shortages()
    assert list(rig.state.all(Shortage)) == ["m5.large/us-east-1a/on-demand"]


def test_a_throttled_call_is_retried(rig, monkeypatch):
    """Stubber answers above the SDK's retries, so this answers below them."""
    request, sent = rig.provider.prepare("d-1", a_launch()), []

    class Body:
        def stream(self):
            yield b"<Response><Errors><Error><Code>RequestLimitExceeded</Code></Error></Errors></Response>"

    def throttle(request, **_):
        sent.append(request.body)
        return AWSResponse(request.url, 503, {}, Body()) if len(sent) < 3 else None

    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    rig.aws.client("ec2").meta.events.register("before-send.ec2.CreateFleet", throttle)
    rig.provider.launch("d-1", a_launch(), request)
    assert (len(sent), len(set(sent)), len(rig.account.instances())) == (3, 1, 1)


def test_an_instance_that_ends_before_it_joins_fails_its_launch(rig):
    launched = rig.launch()
    rig.provider.terminate(rig.provider.instances()[0])
    assert not rig.account.instances() and not rig.provider.instances()
    with pytest.raises(PermanentError, match="is terminated"):
        rig.provider.check(a_launch(), launched)


def test_terminating_removes_the_instance_and_its_node_and_may_be_repeated(rig):
    name = rig.join()
    instance = Instance(rig.cluster.get("Node", name)["spec"]["providerID"], node=name)
    for _ in range(2):
        rig.provider.terminate(instance)
        assert not rig.account.instances() and not rig.cluster.get("Node", name)


@pytest.mark.parametrize(
    "tags", [{"karpenter.sh/nodepool": "general"}, {"stowage.sh/cluster": "another", "stowage.sh/launch": "x"}]
)
def test_an_instance_that_is_not_ours_is_never_touched(rig, tags):
    stranger = rig.join_stranger(**tags)
    name = stranger["metadata"]["name"]
    rig.register()
    with pytest.raises(PermanentError, match="neither launched nor adopted"):
        rig.provider.terminate(Instance(stranger["spec"]["providerID"], node=name))
    assert not rig.provider.instances() and len(rig.account.instances()) == 1
    assert rig.cluster.get("Node", name)["metadata"].keys().isdisjoint({"finalizers", "annotations"})


def test_a_copied_cluster_name_does_not_make_another_clusters_instances_orphans(rig):
    ours = {"stowage.sh/cluster": rig.account.name, "stowage.sh/launch": "new-1"}
    rig.account.run_instance(**ours, **{"stowage.sh/cluster-uid": "another"})
    assert not rig.provider.instances()


def test_equal_launches_share_a_template_which_is_deleted_when_it_is_old(rig, monkeypatch):
    def templates():
        ours = [{"Name": "tag:stowage.sh/cluster", "Values": [rig.account.name]}]
        return len(rig.account.ec2.describe_launch_templates(Filters=ours)["LaunchTemplates"])

    now = time.time()
    clock = SimpleNamespace(time=lambda: now)
    monkeypatch.setattr("pipeline.providers.ec2.templates.time", clock)
    rig.launch(a_launch("new-1"))
    rig.restart()
    rig.launch(a_launch("new-2"))
    rig.provider.templates.delete_old()
    assert templates() == 1
    now += 4 * 3600
    rig.provider.templates.delete_old()
    assert templates() == 0
