"""The flags of `run --provider ec2`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from pipeline.cli.options import option
from pipeline.providers.ec2.options import Ec2Options

_HELP = {
    "cluster-name": "The EKS cluster's name. Instances are tagged with it, and only those are touched.",
    "region": "The AWS region.  [default: the AWS SDK's own]",
    "interruption-queue": "The name or URL of the SQS queue with spot and maintenance notices.",
    "adopt": "Take over the nodes that Karpenter launched in this NodePool. May be repeated.",
    "cluster-endpoint": "The API server's URL, for new nodes.  [default: from EKS]",
    "cluster-ca": "The API server's CA bundle in base64, for new nodes.  [default: from EKS]",
    "cluster-cidr": "The cluster's service CIDR, for new nodes.  [default: from EKS]",
}


def ec2_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the flags, and passes them on as one argument, `ec2`."""

    @functools.wraps(command)
    def gathered(*args: Any, **flags: Any) -> Any:
        given = {field.name: flags.pop(field.name) for field in dataclasses.fields(Ec2Options)}
        return command(*args, ec2=Ec2Options(**{name: value for name, value in given.items() if value}), **flags)

    decorated: Callable[..., Any] = gathered
    for flag, text in reversed(_HELP.items()):
        decorated = option(f"--{flag}", multiple=flag == "adopt", help=f"ec2: {text}")(decorated)
    return decorated
