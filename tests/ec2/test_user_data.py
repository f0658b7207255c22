import json
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.model.ports import PermanentError
from pipeline.model.selectors import Taint
from pipeline.providers.ec2.userdata import ClusterAccess, user_data
from tests.ec2.cloud import parts_of

CLUSTER = ClusterAccess("shop", "https://shop.example", "Q0E=", "172.20.0.0/16")
SCRIPT, NODE_CONFIG = "text/x-shellscript", "application/node.eks.aws"
OWN_CONFIG = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: {}\n"
MIME = f"""\
MIME-Version: 1.0
Content-Type: multipart/mixed; boundary="//"

--//
Content-Type: {SCRIPT}; charset="utf-8"

#!/bin/sh
echo grüß
--//
Content-Type: {NODE_CONFIG}

{OWN_CONFIG}
--//--
"""


def build(labels=None, taints=(), hugepages=None, **spec):
    return user_data({"amiFamily": "AL2023", **spec}, CLUSTER, labels or {}, taints, hugepages or {})


def test_the_bootstrap_has_the_cluster_the_kubelet_settings_and_only_labels_that_a_kubelet_may_set():
    labels = {"team": "a", "node-role.kubernetes.io/web": "", "odd": "a,b $(c)", "karpenter.sh/nodepool": "general"}
    [(kind, text)] = parts_of(
        build(labels, (Taint("gpu", "NoSchedule"),), kubelet={"maxPods": 50}, instanceStorePolicy="RAID0")
    )
    spec = json.loads(text)["spec"]
    assert (kind, spec["cluster"]["apiServerEndpoint"]) == (NODE_CONFIG, CLUSTER.endpoint)
    assert spec["kubelet"]["flags"] == ["--node-labels=karpenter.sh/nodepool=general,team=a"]
    assert spec["kubelet"]["config"]["maxPods"] == 50
    assert [t["key"] for t in spec["kubelet"]["config"]["registerWithTaints"]] == ["gpu", "karpenter.sh/unregistered"]
    assert spec["instance"] == {"localStorage": {"strategy": "RAID0"}}


@pytest.mark.parametrize(
    ("written", "parts"),
    [
        ("\n#!/bin/sh\nls\n", [(SCRIPT, "#!/bin/sh\nls\n")]),
        ("ls\n", [(SCRIPT, "#!/bin/bash\nls\n")]),
        ("#cloud-config\nruncmd: []\n", [("text/cloud-config", "#cloud-config\nruncmd: []\n")]),
        (OWN_CONFIG, [(NODE_CONFIG, OWN_CONFIG)]),
        (MIME, [(SCRIPT, "#!/bin/sh\necho grüß"), (NODE_CONFIG, OWN_CONFIG)]),
    ],
)
def test_the_classes_own_user_data_comes_before_the_bootstrap(written, parts):
    assert parts_of(build(userData=written))[:-1] == parts


@settings(max_examples=60)
@given(st.lists(st.text(max_size=200) | st.sampled_from(["\nFrom here", "\r\n", "\r", "\n--", "x" * 1200]), max_size=6))
def test_any_script_arrives_unchanged(pieces):
    script = "#!/bin/sh\n" + "".join(pieces)
    assert parts_of(build(userData=script))[0] == (SCRIPT, script)


def test_user_data_that_cannot_work_is_refused_without_being_quoted():
    for written, cause in (
        ("#!/bin/sh\n" + "secret\n" * 3000, "EC2 takes 16384"),
        (MIME.replace("--//", "secret"), "boundary"),
    ):
        with pytest.raises(PermanentError, match=cause) as raised:
            build(userData=written)
        assert "secret" not in str(raised.value)


def test_the_custom_family_is_passed_through_and_so_cannot_have_hugepages():
    assert build(amiFamily="Custom", userData="anything") == b"anything"
    with pytest.raises(PermanentError, match="AL2023"):
        build(amiFamily="Custom", hugepages={"hugepages-2Mi": 1 << 30})


@pytest.mark.parametrize("kernel_has_room", [True, False])
def test_the_first_script_reserves_the_pages_and_holds_the_kubelet_to_them(tmp_path, kernel_has_room):
    data = build(hugepages={"hugepages-2Mi": (21000 << 20) + 1, "hugepages-1Gi": 4 << 30}, userData="#!/bin/sh\n")
    script = parts_of(data)[0][1].replace("/etc/", f"{tmp_path}/").replace("/sys/kernel/mm/hugepages/", f"{tmp_path}/")
    small, large = (tmp_path / f"hugepages-{size}kB/nr_hugepages" for size in (2048, 1048576))
    for control in (small, large):
        control.parent.mkdir()
    if not kernel_has_room:
        script = script.replace("echo 10501", "echo 9000")  # the kernel takes the write, and reserves what it can
    ran = subprocess.run(["sh", "-c", "systemctl() { :; }\n" + script], check=False)
    assert (ran.returncode == 0) == kernel_has_room
    assert (small.read_text(), large.read_text()) == ("10501\n" if kernel_has_room else "9000\n", "4\n")
    drop_in = tmp_path / "systemd/system/kubelet.service.d/50-stowage-hugepages.conf"
    assert f"ExecStartPre=/bin/sh {tmp_path}/stowage-hugepages.sh" in drop_in.read_text()
