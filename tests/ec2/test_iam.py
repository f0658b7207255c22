"""The policies in infra/iam allow the calls that the code makes, and no others."""

import ast
import json
from pathlib import Path

from pipeline.providers import ec2
from pipeline.providers.ec2.instances import CLUSTER_TAG

POLICIES = Path(__file__).parents[2] / "infra" / "iam"
SOURCE = Path(ec2.__file__).parent
NEEDS = {
    "ec2:CreateFleet": {"ec2:CreateFleet", "ec2:RunInstances", "ec2:CreateTags", "iam:PassRole"},
    "sqs:DeleteMessageBatch": {"sqs:DeleteMessage"},
}


def calls_in(*paths):
    actions = set()
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text())):
            is_call = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
            if is_call and ast.unparse(node.func.value).endswith("aws"):
                assert node.func.attr in ("call", "collect") and isinstance(node.args[0], ast.Constant), ast.unparse(
                    node
                )
                actions |= NEEDS.get(node.args[0].value, {node.args[0].value})
    return actions


def statements(name):
    return json.loads((POLICIES / f"{name}.json").read_text())["Statement"]


def allowed(name):
    return {action for statement in statements(name) for action in statement["Action"]}


def test_each_policy_allows_exactly_what_is_called():
    assert allowed("catalog") == calls_in(SOURCE / "catalog.py")
    assert allowed("adopt") == calls_in(SOURCE / "registrar.py")
    assert allowed("policy") == calls_in(*SOURCE.glob("*.py"))


def test_no_call_goes_around_the_one_way_to_aws():
    importers = [path.name for path in SOURCE.parents[1].rglob("*.py") if "import boto3" in path.read_text()]
    assert importers == ["aws.py"]


def test_instances_and_templates_can_be_touched_only_with_the_clusters_tag():
    touching = [
        statement
        for statement in statements("policy") + statements("adopt")
        if any(resource.endswith((":instance/*", ":launch-template/*")) for resource in statement["Resource"])
    ]
    assert len(touching) > 4
    for statement in touching:
        removes = "ec2:TerminateInstances" in statement["Action"] or statement["Sid"] == "LaunchFromOwnTemplates"
        key = f"aws:{'Resource' if removes else 'Request'}Tag/{CLUSTER_TAG}"
        assert statement["Condition"]["StringEquals"][key] == "${CLUSTER_NAME}"
    for statement in statements("policy"):
        if "*" in statement["Resource"]:
            assert all(action.split(":")[1].startswith(("Describe", "Get")) for action in statement["Action"])
