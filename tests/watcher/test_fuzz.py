"""Whatever the input, the readers give objects that the log can hold, or an error that a user can read."""

import contextlib
import copy
import os
import random

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.model.base import StowageError
from pipeline.model.events import AnyObject, encode
from pipeline.simulation.generator import generate
from pipeline.watcher.catalog import read_catalog
from pipeline.watcher.convert import from_dict
from pipeline.watcher.files import read_paths
from pipeline.watcher.sheet import read_number
from tests.stack.manifests import node_pool
from tests.watcher.test_catalog import FULL, GERMAN, SCRAPE
from tests.watcher.test_files import FORMS

CASES = int(os.environ.get("FUZZ_CASES", "150"))
SAMPLES = list({each["kind"]: each for each in generate("mixed", 12).manifests}.values())
EC2 = {"blockDeviceMappings": [{"rootVolume": True, "ebs": {"volumeSize": "9Gi"}}], "kubelet": {"maxPods": 9}}
SAMPLES += [
    node_pool(limits={"cpu": "9"}),
    {"kind": "EC2NodeClass", "metadata": {"name": "c"}, "spec": EC2},
    {"kind": "NodeOverlay", "metadata": {"name": "o"}, "spec": {"price": "1", "capacity": {"a/b": "1"}}},
]
ODD = [None, True, -1, 1 << 70, 1e308, "", "1e999", "9" * 80, "Never", "é\0", "0001-01-01T00:00:00+23:00", [], [1], {}]
PIECES = [b"", b"\n", b'"', b",", b"{", b"}", b"[", b": ", b"- ", b"&a ", b"*a", b"\xff", b"\0", b"9" * 30, b"\n---\n"]


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda each: each["kind"])
def test_any_value_in_any_field(sample):
    raw, decode = copy.deepcopy(sample), msgspec.msgpack.Decoder(AnyObject).decode
    for parent, key in list(places(raw)):
        if parent is raw and key in ("kind", "apiVersion"):
            continue
        kept = parent[key]
        for parent[key] in ODD:
            read = from_dict(raw)
            assert decode(encode(read)) == read
            if raw["kind"] == "Pod" and key not in ("spec", "nodeName"):
                assert read.node == sample["spec"]["nodeName"]
        parent[key] = kept


DAMAGED = {name: (read_paths, data) for name, data in FORMS.items()}
DAMAGED |= {name: (read_catalog, data) for name, data in (("csv", FULL), ("german", GERMAN), ("scrape", SCRAPE))}


@pytest.mark.parametrize("name", DAMAGED)
def test_damaged_files_end_in_objects_or_a_message(name, tmp_path):
    (reader, clean), draw, path = DAMAGED[name], random.Random(name), tmp_path / "input"
    for _ in range(CASES):
        data = bytearray(clean.encode() if isinstance(clean, str) else clean)
        for _ in range(draw.randint(1, 3)):
            at = draw.randrange(len(data) + 1)
            data[at : at + draw.choice([0, 1, 1, 9, 200])] = draw.choice(PIECES)
        path.write_bytes(data)
        with contextlib.suppress(StowageError):
            assert encode(reader([path] if reader is read_paths else path))


@given(st.decimals(0, 10**7, places=4), st.integers(0, 4), st.booleans(), st.booleans())
def test_a_number_reads_the_same_in_either_notation(number, decimals, grouped, comma):
    number = round(number, decimals)
    text = format(number, ",f" if grouped else "f")
    written = text.translate(str.maketrans(",.", ".,")) if comma else text
    assert read_number(written, "," if comma else ".") == number
