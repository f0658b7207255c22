"""What operators and the outside world tell the engine, other than through Kubernetes' own kinds."""

from typing import Literal

from pipeline.model.base import MINUTE, SECOND, Millis, Object, Price


class Settings(Object, frozen=True):
    """Every setting that a decision depends on. There is one, with the key "settings"."""

    key: str = "settings"
    mode: Literal["plan", "observe", "act"] = "plan"  # plan: moves happen exactly as decided, on a complete view
    provider: Literal["karpenter", "ec2", "simulated"] = "simulated"
    shards: int = 8
    eviction_price: Price = 3425  # the saving that each eviction must bring: $2.50 a month
    rest: Millis = 30 * MINUTE  # how long a workload that a repack moved is left alone
    launches_per_hour: int = 0  # for consolidation; 0: twice the number of nodes, and at least 20
    respect_preferences: bool = True
    strict_min_values: bool = True
    spot_choices: int = 15  # cheaper instance types that a spot-to-spot replacement must have
    stale_after: Millis = 30 * SECOND  # a sync mark older than this leaves the view incomplete


class Pause(Object, frozen=True):
    """While one exists, nothing is disrupted voluntarily."""

    reason: str = ""


class Unreadable(Object, frozen=True):
    """An object that could not be read, keyed "Kind/key". Whatever it might have protected is left alone."""

    message: str
    node: str = ""  # the node that it is or runs on, where that could be read


class Notice(Object, frozen=True):
    """The provider's word that a machine must go, keyed by its provider id."""

    reason: Literal["Interrupted", "Drifted"]
    message: str
    deadline: Millis = 0  # when the cloud takes it away; 0: it does not


class Shortage(Object, frozen=True):
    """An offering that rests after a failed launch, keyed "instance type/zone/capacity type"."""

    until: Millis
    message: str = ""
