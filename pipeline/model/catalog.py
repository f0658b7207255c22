"""The instance types on offer."""

from pipeline.model.base import Object, Price, Resources, Value


class Offering(Value, frozen=True):
    capacity_type: str
    price: Price | None  # None: not known, so it is estimated
    zone: str = ""  # empty: every zone


class InstanceType(Value, frozen=True):
    name: str
    labels: dict[str, str]  # every label that the catalog gives or implies, but for zone and capacity type
    capacity: Resources  # nominal, with extended resources, hugepages and names.ATTACHMENTS_PREFIX limits
    allocatable: Resources  # under a node class's defaults, and before hugepages are taken out of memory
    offerings: tuple[Offering, ...]


class Catalog(Object, frozen=True):
    """There is one, with the key "catalog"."""

    types: tuple[InstanceType, ...] = ()
    label_keys: tuple[str, ...] = ()  # every key that it can answer for, even where no type has a value
