"""Instance types, their zones and their prices, from the AWS APIs."""

import json
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import structlog

from pipeline.model import names
from pipeline.model.base import DOLLAR, Price, Resources
from pipeline.model.catalog import Catalog, InstanceType, Offering
from pipeline.model.eks import DEFAULT_DISK, MIB, default_allocatable
from pipeline.model.ports import Json
from pipeline.providers.ec2.aws import Aws, AwsError, filters

log = structlog.get_logger()

LABEL_PREFIX = "karpenter.k8s.aws/instance-"
ARCHITECTURES = {"x86_64": "amd64", "arm64": "arm64"}
NEURON = "aws.amazon.com/neuron"
NVIDIA = "nvidia.com/gpu"
_GPUS = {"NVIDIA": NVIDIA, "AMD": "amd.com/gpu", "Habana": "habana.ai/gaudi"}


def fetch_catalog(aws: Aws, previous: Catalog | None = None) -> Catalog:
    """Where the Pricing API cannot be had, on-demand prices are the previous catalog's, or else unknown."""
    with ThreadPoolExecutor(1) as pool:
        pricing = pool.submit(_on_demand_prices, aws)  # the slowest, and a service of its own
        wanted = {"supported-virtualization-type": ["hvm"], "processor-info.supported-architecture": [*ARCHITECTURES]}
        described = aws.collect("ec2:DescribeInstanceTypes", "InstanceTypes", Filters=filters(wanted), MaxResults=100)
        zones, spot = _zones(aws), _spot_prices(aws)
    on_demand: dict[str, Price | None]
    try:
        on_demand = {**pricing.result()}
    except AwsError as error:
        log.warning("on-demand prices could not be fetched", cause=str(error))
        known = [(kind.name, each) for kind in (previous.types if previous else ()) for each in kind.offerings]
        on_demand = dict.fromkeys(zones) | {name: o.price for name, o in known if o.capacity_type == names.ON_DEMAND}

    types, keys = [], set[str]()
    for info in sorted(described, key=lambda info: info["InstanceType"]):
        name, classes = info["InstanceType"], info.get("SupportedUsageClasses", ())
        offerings = []
        for zone in sorted(zones.get(name, ())):
            if names.ON_DEMAND in classes and name in on_demand:
                offerings.append(Offering(names.ON_DEMAND, on_demand[name], zone))
            if names.SPOT in classes and (name, zone) in spot:
                offerings.append(Offering(names.SPOT, spot[name, zone], zone))
        if offerings:
            labels = _labels(info, aws.region)
            keys.update(labels)
            present = {key: str(value).lower().replace(" ", "-") for key, value in labels.items() if value is not None}
            types.append(InstanceType(name, present, *_resources(info), tuple(offerings)))
    if not types:
        raise AwsError(f"AWS lists no instance type with a price in {aws.region}")
    return Catalog("catalog", tuple(types), tuple(sorted(keys)))


def _zones(aws: Aws) -> dict[str, set[str]]:
    zones = defaultdict(set)
    by_zone = {"LocationType": "availability-zone", "MaxResults": 1000}
    for offered in aws.collect("ec2:DescribeInstanceTypeOfferings", "InstanceTypeOfferings", **by_zone):
        zones[offered["InstanceType"]].add(offered["Location"])
    return zones


def _spot_prices(aws: Aws) -> dict[tuple[str, str], Price]:
    now = datetime.now(UTC)  # a history that starts now holds the price in force
    products = ["Linux/UNIX", "Linux/UNIX (Amazon VPC)"]
    history = aws.collect(
        "ec2:DescribeSpotPriceHistory", "SpotPriceHistory", ProductDescriptions=products, StartTime=now
    )
    history.sort(key=lambda entry: entry["Timestamp"])
    return {(entry["InstanceType"], entry["AvailabilityZone"]): _price(entry["SpotPrice"]) for entry in history}


def _on_demand_prices(aws: Aws) -> dict[str, Price]:
    prices = {}
    common = {"regionCode": aws.region, "operatingSystem": "Linux", "preInstalledSw": "NA", "capacitystatus": "Used"}
    for family, tenancy in (("Compute Instance (bare metal)", "Dedicated"), ("Compute Instance", "Shared")):
        wanted = common | {"marketoption": "OnDemand", "productFamily": family, "tenancy": tenancy}
        terms = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in wanted.items()]
        for document in aws.collect("pricing:GetProducts", "PriceList", ServiceCode="AmazonEC2", Filters=terms):
            product = json.loads(document)
            for term in product.get("terms", {}).get("OnDemand", {}).values():
                for dimension in term["priceDimensions"].values():
                    per_unit = dimension["pricePerUnit"]
                    if price := _price(per_unit.get("USD") or per_unit.get("CNY") or "0"):
                        prices[product["product"]["attributes"]["instanceType"]] = price
    if not prices:
        raise AwsError(f"the Pricing API has no prices for {aws.region}")
    return prices


def _price(written: str) -> Price:
    return round(Decimal(written) * DOLLAR)


def _architecture(info: Json) -> str:
    return next(ARCHITECTURES[a] for a in info["ProcessorInfo"]["SupportedArchitectures"] if a in ARCHITECTURES)


def _default_card(network: Json) -> Json:
    index = network.get("DefaultNetworkCardIndex", 0)
    return next((card for card in network.get("NetworkCards", ()) if card["NetworkCardIndex"] == index), network)


def _labels(info: Json, region: str) -> dict[str, object]:
    """Every label that a type can have. None is one that this type lacks."""
    family, _, size = info["InstanceType"].partition(".")
    scheme = re.match(r"([a-z]+)(?:-[0-9]+tb)?([0-9]+)", family)
    processor, network, ebs = info["ProcessorInfo"], info["NetworkInfo"], info.get("EbsInfo", {})
    disks = info.get("InstanceStorageInfo", {})
    gpu = _only(info.get("GpuInfo", {}).get("Gpus"))
    neuron = _only(info.get("NeuronInfo", {}).get("NeuronDevices"))
    accelerator = (
        neuron | {"Manufacturer": "aws"}
        if neuron
        else _only(info.get("InferenceAcceleratorInfo", {}).get("Accelerators"))
    )
    gigabits = sum(card.get("BaselineBandwidthInGbps", 0) for card in network.get("NetworkCards", ()))
    is_optimized = ebs.get("EbsOptimizedSupport") == "default"
    own = {
        "category": scheme and scheme[1],
        "generation": scheme and scheme[2],
        "family": family,
        "size": size,
        "cpu": info["VCpuInfo"]["DefaultVCpus"],
        "memory": info["MemoryInfo"]["SizeInMiB"],
        "cpu-manufacturer": processor.get("Manufacturer"),
        "cpu-sustained-clock-speed-mhz": round(processor.get("SustainedClockSpeedInGhz", 0) * 1000) or None,
        "hypervisor": info.get("Hypervisor"),
        "local-nvme": disks.get("TotalSizeInGB") if disks.get("NvmeSupport") != "unsupported" else None,
        "ebs-bandwidth": ebs.get("EbsOptimizedInfo", {}).get("MaximumBandwidthInMbps") if is_optimized else None,
        "network-bandwidth": round(gigabits * 1000) or None,
        "encryption-in-transit-supported": network.get("EncryptionInTransitSupported", False),
        "capability-flex": family.endswith("-flex"),
        "tenancy": "default",
        "gpu-memory": gpu.get("MemoryInfo", {}).get("SizeInMiB"),
    }
    for kind, device in (("gpu", gpu), ("accelerator", accelerator)):
        own |= {f"{kind}-{field.lower()}": device.get(field) for field in ("Name", "Manufacturer", "Count")}
    known = {names.INSTANCE_TYPE: info["InstanceType"], names.ARCH: _architecture(info), names.OS: "linux"}
    return {**known, names.REGION: region, **{LABEL_PREFIX + key: value for key, value in own.items()}}


def _only(devices: list[Json] | None) -> Json:
    return devices[0] if devices and len(devices) == 1 else {}


def _resources(info: Json) -> tuple[Resources, Resources]:
    """Nominal capacity, and what is allocatable on AL2023 with the VPC CNI and the default disk."""
    network = info["NetworkInfo"]
    pods = _default_card(network)["MaximumNetworkInterfaces"] * (network["Ipv4AddressesPerInterface"] - 1) + 2
    cpu, nominal = info["VCpuInfo"]["DefaultVCpus"] * 1000, info["MemoryInfo"]["SizeInMiB"]

    counts: Resources = defaultdict(int, {names.PODS: pods})
    for gpu in info.get("GpuInfo", {}).get("Gpus", ()):
        if gpu["Manufacturer"] in _GPUS:
            counts[_GPUS[gpu["Manufacturer"]]] += gpu.get("Count", 0)
    for device in info.get("NeuronInfo", {}).get("NeuronDevices", ()):
        counts[NEURON] += device["Count"]
        counts[NEURON + "core"] += device["Count"] * device.get("CoreInfo", {}).get("Count", 0)
    counts = {name: count for name, count in counts.items() if count}
    capacity = {names.CPU: cpu, names.MEMORY: nominal * MIB, names.STORAGE: DEFAULT_DISK}
    return counts | capacity, counts | default_allocatable(cpu, nominal, pods, _architecture(info))
