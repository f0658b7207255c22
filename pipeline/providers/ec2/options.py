"""The provider's settings. They stand apart so that the command line need not import the AWS SDK."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Ec2Options:
    cluster_name: str = ""
    region: str | None = None
    interruption_queue: str = ""
    adopt: tuple[str, ...] = ()  # NodePools
    cluster_endpoint: str = ""
    cluster_ca: str = ""
    cluster_cidr: str = ""
