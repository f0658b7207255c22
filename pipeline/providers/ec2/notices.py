"""Why an instance must go: EventBridge's messages, and what a look at the instance itself shows."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from pipeline.model.base import MINUTE, NEVER, Millis
from pipeline.model.catalog import InstanceType
from pipeline.model.control import Notice
from pipeline.providers.ec2.instances import Described
from pipeline.providers.ec2.nodeclass import Resolved

SPOT_WARNING: Millis = 2 * MINUTE
_MAINTENANCE = ("EC2", "scheduledChange")
_DOWN = ("stopping", "stopped", "shutting-down", "terminated")


class Word(NamedTuple):
    instance: str
    message: str
    deadline: Millis = 0
    is_spot: bool = False


class _Envelope(msgspec.Struct):
    kind: str = msgspec.field(name="detail-type")
    time: datetime
    detail: dict[str, Any]


def read_message(body: str) -> list[Word]:
    """Raises ValueError for what is not an EventBridge event of the documented shape."""
    try:
        return list(_words(msgspec.json.decode(body, type=_Envelope)))
    except (msgspec.DecodeError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"{type(error).__name__}: {error}") from error


def _words(event: _Envelope) -> Iterator[Word]:
    detail, sent = event.detail, int(event.time.timestamp() * 1000)
    if event.kind == "EC2 Spot Instance Interruption Warning":
        yield Word(str(detail["instance-id"]), "EC2 is taking this spot instance back", sent + SPOT_WARNING, True)
    elif event.kind == "EC2 Instance State-change Notification" and detail["state"] in _DOWN:
        yield Word(str(detail["instance-id"]), f"its instance is {detail['state']}", sent)
    elif event.kind == "AWS Health Event" and (detail["service"], detail["eventTypeCategory"]) == _MAINTENANCE:
        if detail.get("statusCode") == "closed":
            return
        # No deadline: it may be a mere reboot, which is no reason to override a PodDisruptionBudget.
        message = f"AWS has scheduled {detail['eventTypeCode']} for {detail.get('startTime', 'this instance')}"
        yield from (Word(str(each["entityValue"]), message[:200]) for each in detail.get("affectedEntities", ()))


def supersedes(new: Notice, old: Notice | None) -> bool:
    """Messages come out of order and more than once, so the most pressing one stands."""
    if old is None or old.reason == "Drifted":
        return new != old
    return new.reason == "Interrupted" and (new.deadline or NEVER) < (old.deadline or NEVER)


def cloud_drift(instance: Described, resolved: Resolved, kind: InstanceType | None) -> str:
    """How the instance differs from what its node class selects now, or the empty string."""
    if kind and (image := resolved.image_for(kind)) and instance.image != image:
        return f"it runs {instance.image}, and its node class now selects {image}"
    if instance.security_groups and instance.security_groups != resolved.security_groups:
        return f"its security groups are not {', '.join(resolved.security_groups)}, which its node class selects"
    if instance.subnet and all(subnet["SubnetId"] != instance.subnet for subnet in resolved.subnets):
        return f"its node class no longer selects its subnet, {instance.subnet}"
    return ""
