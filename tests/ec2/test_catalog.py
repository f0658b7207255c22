"""The catalog, from answers in the APIs' documented shapes, and from moto's copy of the real instance types."""

import datetime
import json

import pytest

from pipeline.model.base import StowageError
from pipeline.model.catalog import Offering
from pipeline.providers.ec2.catalog import fetch_catalog
from pipeline.watcher.catalog import read_catalog
from tests.ec2.cloud import REGION
from tests.stack import run_stowage

PREFIX = "karpenter.k8s.aws/instance-"


def described(name):
    return {
        "InstanceType": name,
        "SupportedUsageClasses": ["on-demand", "spot"],
        "ProcessorInfo": {"SupportedArchitectures": ["i386", "x86_64"]},
        "VCpuInfo": {"DefaultVCpus": 2},
        "MemoryInfo": {"SizeInMiB": 8192},
        "NetworkInfo": {"MaximumNetworkInterfaces": 3, "Ipv4AddressesPerInterface": 10},
    }


def product(name, dollars):
    terms = {"OnDemand": {"SKU.TERM": {"priceDimensions": {"SKU.TERM.RATE": {"pricePerUnit": {"USD": dollars}}}}}}
    return json.dumps({"product": {"attributes": {"instanceType": name}}, "terms": terms})


def spot(dollars, day):
    at = datetime.datetime(2026, 1, day, tzinfo=datetime.UTC)
    return {"InstanceType": "m5.large", "AvailabilityZone": "us-east-1b", "SpotPrice": dollars, "Timestamp": at}


def script_ec2(ec2):
    pairs = [
        ("m5.large", "us-east-1a"),
        ("m5.large", "us-east-1b"),
        ("m5.metal", "us-east-1a"),
        ("x9.free", "us-east-1a"),
    ]
    offered = [{"InstanceType": name, "Location": zone} for name, zone in pairs]
    for operation, field, first, second in (
        (
            "describe_instance_types",
            "InstanceTypes",
            [described("m5.metal")],
            [described("m5.large"), described("x9.free")],
        ),
        ("describe_instance_type_offerings", "InstanceTypeOfferings", offered[:1], offered[1:]),
        ("describe_spot_price_history", "SpotPriceHistory", [spot("0.035100", 2)], [spot("0.050000", 1)]),
    ):
        ec2.add_response(operation, {field: first, "NextToken": "more"})
        ec2.add_response(operation, {field: second})


def test_every_page_is_read_and_prices_outlast_an_outage_of_the_pricing_api(aws, stub):
    with stub("ec2") as ec2, stub("pricing") as pricing:
        script_ec2(ec2)
        pricing.add_response("get_products", {"PriceList": [product("m5.metal", "4.6080000000")]})
        pricing.add_response("get_products", {"PriceList": [product("x9.free", "0.0000000000")], "NextToken": "more"})
        pricing.add_response("get_products", {"PriceList": [product("m5.large", "0.0960000000")]})
        catalog = fetch_catalog(aws)
    large, metal = catalog.types
    assert large.offerings == (
        Offering("on-demand", 96_000, "us-east-1a"),
        Offering("on-demand", 96_000, "us-east-1b"),
        Offering("spot", 35_100, "us-east-1b"),
    )
    assert metal.offerings == (Offering("on-demand", 4_608_000, "us-east-1a"),)
    assert large.allocatable == {"cpu": 1930, "memory": 6903 << 20, "pods": 29, "ephemeral-storage": 17 << 30}
    assert PREFIX + "gpu-name" in catalog.label_keys and PREFIX + "gpu-name" not in large.labels

    with stub("ec2") as ec2, stub("pricing") as pricing:
        script_ec2(ec2)
        pricing.add_client_error("get_products", "ThrottlingException")
        assert fetch_catalog(aws, catalog).types[:2] == catalog.types


def test_a_refusal_names_the_permission(aws, stub):
    with (
        stub("ec2") as ec2,
        stub("pricing") as pricing,
        pytest.raises(StowageError, match="ec2:DescribeInstanceTypes failed"),
    ):
        ec2.add_client_error("describe_instance_types", "UnauthorizedOperation", http_status_code=403)
        pricing.add_client_error("get_products", "AccessDeniedException")
        fetch_catalog(aws)


def test_the_command_writes_a_catalog_file_and_says_when_it_has_no_prices(moto, tmp_path):
    ran = run_stowage(
        "catalog", "fetch", "--from", "aws", "--region", REGION, env={"AWS_ENDPOINT_URL": moto, "AWS_MAX_ATTEMPTS": 1}
    )
    assert ran.returncode == 0 and "on-demand prices could not be fetched" in ran.stderr
    (tmp_path / "catalog.csv").write_text(ran.stdout)
    types = {kind.name: kind for kind in read_catalog(tmp_path / "catalog.csv").types}
    assert len(types) > 500
    assert types["m6g.large"].labels["kubernetes.io/arch"] == "arm64"
    assert {each.price for each in types["m5.large"].offerings if each.capacity_type == "on-demand"} == {None}
    assert (types["g5.xlarge"].allocatable["nvidia.com/gpu"], types["g5.xlarge"].labels[PREFIX + "gpu-name"]) == (
        1,
        "a10g",
    )
    assert types["inf2.xlarge"].allocatable["aws.amazon.com/neuroncore"] == 2
