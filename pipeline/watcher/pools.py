"""Reading NodePools, in v1 and v1beta1, and NodeOverlays."""

import re
from fractions import Fraction
from typing import Literal

import msgspec

from pipeline.model import names
from pipeline.model.base import DOLLAR, HOURS_PER_MONTH
from pipeline.model.pools import Budget, NodeOverlay, NodePool
from pipeline.watcher.fields import (
    Count,
    Expression,
    FieldError,
    Fields,
    Identity,
    Metadata,
    Quantities,
    RawTaint,
    amounts,
    digest,
    duration,
    requirements,
    taints,
)

_DECIMAL = r"(?:[0-9]{1,9}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})"
_PAGE_SHARE = re.compile(r"(?:hugepages-)?([1-9][0-9]{0,5}[KMG]i)\s*=\s*([0-9]{1,2})\s*%")


class ClassReference(Fields):
    name: str = ""
    kind: str = ""
    group: str = ""
    api_version: str = ""  # v1beta1


class ClaimTemplateSpec(Fields):
    requirements: tuple[Expression, ...] = ()
    node_class_ref: ClassReference = msgspec.field(default_factory=ClassReference)
    taints: tuple[RawTaint, ...] = ()
    startup_taints: tuple[RawTaint, ...] = ()
    expire_after: str = ""
    termination_grace_period: str = "Never"


class ClaimTemplateMetadata(Fields):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class ClaimTemplate(Fields):
    spec: ClaimTemplateSpec
    metadata: ClaimTemplateMetadata = msgspec.field(default_factory=ClaimTemplateMetadata)


class RawBudget(Fields):
    nodes: str | int = "10%"
    reasons: tuple[Literal["Empty", "Underutilized", "Drifted"], ...] = ()
    schedule: str = ""
    duration: str = ""


class Disruption(Fields):
    consolidation_policy: Literal["WhenEmptyOrUnderutilized", "WhenUnderutilized", "WhenEmpty", "Balanced"] = (
        "WhenEmptyOrUnderutilized"
    )
    consolidate_after: str = "0s"
    budgets: tuple[RawBudget, ...] | None = None
    expire_after: str = "720h"  # v1beta1


class PoolSpec(Fields):
    template: ClaimTemplate
    disruption: Disruption = msgspec.field(default_factory=Disruption)
    weight: Count = 0
    limits: Quantities = {}
    replicas: Count | None = None


class RawNodePool(Fields):
    metadata: Metadata
    spec: PoolSpec


def read_node_pool(raw: RawNodePool) -> NodePool:
    spec, template, disruption = raw.spec, raw.spec.template.spec, raw.spec.disruption
    reference, policy = template.node_class_ref, disruption.consolidation_policy
    budgets = (RawBudget(),) if disruption.budgets is None else disruption.budgets
    annotations = raw.metadata.annotations
    after, price, per_hour = (
        annotations.get(key) for key in (names.CONSOLIDATE_AFTER, names.EVICTION_PRICE, names.EVICTIONS_PER_HOUR)
    )
    pool = NodePool(
        raw.metadata.name,
        uid=raw.metadata.uid,
        requirements=requirements(template.requirements),
        labels=spec.template.metadata.labels,
        taints=taints(template.taints),
        startup_taints=taints(template.startup_taints),
        node_class=f"{reference.kind}/{reference.name}" if reference.name else "",
        node_class_group=reference.group or reference.api_version.partition("/")[0],
        weight=spec.weight,
        limits=amounts(spec.limits, "spec.limits"),
        replicas=spec.replicas,
        policy="WhenEmptyOrUnderutilized" if policy == "WhenUnderutilized" else policy,
        consolidate_after=duration(disruption.consolidate_after, "spec.disruption.consolidateAfter"),
        budgets=tuple(_budget(each, f"spec.disruption.budgets[{index}]") for index, each in enumerate(budgets)),
        expire_after=duration(template.expire_after or disruption.expire_after, "spec.template.spec.expireAfter"),
        termination_grace_period=duration(
            template.termination_grace_period, "spec.template.spec.terminationGracePeriod"
        ),
        deleting=raw.metadata.deletion_timestamp is not None,
        stowage_consolidate_after=None if after is None else duration(after, _annotation(names.CONSOLIDATE_AFTER)),
        eviction_price=None if price is None else _eviction_price(price),
        evictions_per_hour=None if per_hour is None else _evictions_per_hour(per_hour),
        move_jobs=annotations.get(names.MOVE_JOBS) == "true",
        hugepage_percent=_hugepage_percent(annotations.get(names.HUGEPAGES, "")),
    )
    hashed = [pool.labels, spec.template.metadata.annotations, pool.node_class, pool.node_class_group]
    hashed += [sorted(map(str, pool.taints)), sorted(map(str, pool.startup_taints))]
    return msgspec.structs.replace(
        pool, template_hash=digest([*hashed, pool.expire_after, pool.termination_grace_period])
    )


def _budget(budget: RawBudget, field: str) -> Budget:
    if bool(budget.schedule) != bool(budget.duration):
        raise FieldError(field, "schedule and duration must be set together")
    lasts = duration(budget.duration, f"{field}.duration") if budget.duration else 0
    return Budget(str(budget.nodes), budget.reasons, budget.schedule, lasts)


def _annotation(key: str) -> str:
    return f"metadata.annotations[{key}]"


def _number(pattern: str, written: str, field: str, example: str) -> Fraction:
    found = re.fullmatch(pattern, written.strip())
    if found is None:
        raise FieldError(field, f"{written[:40]!r} is not {example}")
    return Fraction(found[1])


def _eviction_price(written: str) -> int:
    monthly = _number(rf"\$?({_DECIMAL})", written, _annotation(names.EVICTION_PRICE), "dollars a month, such as 1.50")
    return round(monthly * DOLLAR / HOURS_PER_MONTH)


def _evictions_per_hour(written: str) -> int:
    return int(_number("([0-9]{1,9})", written, _annotation(names.EVICTIONS_PER_HOUR), "a count, such as 100"))


def _hugepage_percent(written: str) -> dict[str, int]:
    shares = {}
    for part in filter(None, map(str.strip, written.split(","))):
        found = _PAGE_SHARE.fullmatch(part)
        if found is None:
            problem = f"{part[:40]!r} is not a page size and a share of memory under 100%, such as 2Mi=50%"
            raise FieldError(_annotation(names.HUGEPAGES), problem)
        shares[names.HUGEPAGES_PREFIX + found[1]] = int(found[2])
    return shares


class OverlaySpec(Fields):
    requirements: tuple[Expression, ...] = ()
    weight: Count = 0
    price: str | float | None = None
    price_adjustment: str = ""
    capacity: Quantities = {}


class RawNodeOverlay(Fields):
    metadata: Identity
    spec: OverlaySpec


def read_node_overlay(raw: RawNodeOverlay) -> NodeOverlay:
    spec, price, change = raw.spec, None, Fraction()
    if spec.price is not None and spec.price_adjustment:
        raise FieldError("spec", "price and priceAdjustment cannot both be set")
    if spec.price is not None:
        price = round(_number(f"({_DECIMAL})", str(spec.price), "spec.price", "a price, such as 0.25") * DOLLAR)
    if spec.price_adjustment:
        example = "a signed amount or percentage, such as -10%"
        change = _number(f"([+-]{_DECIMAL})%?", spec.price_adjustment, "spec.priceAdjustment", example)
    is_share = "%" in spec.price_adjustment
    return NodeOverlay(
        raw.metadata.name,
        requirements(spec.requirements),
        spec.weight,
        price,
        price_change=0 if is_share else round(change * DOLLAR),
        price_change_ppm=round(change * 10_000) if is_share else 0,
        capacity=amounts(spec.capacity, "spec.capacity"),
    )
