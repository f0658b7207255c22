import csv
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import pytest
from click.testing import CliRunner

from pipeline.cli.main import main
from pipeline.model.base import StowageError
from pipeline.model.catalog import Offering
from pipeline.watcher.catalog import read_catalog, write_catalog

MIB, GIB = 1 << 20, 1 << 30
AWS = "karpenter.k8s.aws/instance-"
HEADER = "name,vcpu,memory_mib,on_demand_usd_per_hour"
CLEAN = f"{HEADER},{AWS}capability-flex,{AWS}ebs-bandwidth\nm5.large,2,8192,0.096,false,4750\n"
CLEAN += "m7g.8xlarge,32,131072,1.306,true,10000\n"
SCRAPE = """\
# TYPE karpenter_cloudprovider_instance_type_cpu_cores gauge
karpenter_cloudprovider_instance_type_cpu_cores{instance_type="m5.large"} 2
karpenter_cloudprovider_instance_type_memory_bytes{instance_type="m5.large"} 8.589934592e+09
""" + "".join(
    f'karpenter_cloudprovider_instance_type_offering_{metric}{{capacity_type="{kind}",instance_type="m5.large",'
    f'zone="{zone}"}} {value}\n'
    for kind, zone, price, available in (("on-demand", "a", 0.096, 1), ("spot", "a", 0.04, 1), ("spot", "b", 0.01, 0))
    for metric, value in (("price_estimate", price), ("available", available))
)


@pytest.fixture
def read(tmp_path):
    def read_saved(data):
        (tmp_path / "catalog").write_bytes(data.encode() if isinstance(data, str) else data)
        return read_catalog(tmp_path / "catalog")

    return read_saved


def test_what_the_columns_imply(read):
    small, large = read(CLEAN).types
    assert small.allocatable == {"cpu": 1930, "memory": 6903 * MIB, "pods": 29, "ephemeral-storage": 17 * GIB}
    assert small.capacity == {"cpu": 2000, "memory": 8 * GIB, "pods": 29, "ephemeral-storage": 20 * GIB}
    assert small.offerings == (Offering("on-demand", 96_000),)
    implied = {"family": "m7g", "category": "m", "generation": "7", "size": "8xlarge", "cpu": "32", "memory": "131072"}
    assert large.labels.items() >= {(AWS + key, value) for key, value in implied.items()}
    assert [each.labels["kubernetes.io/arch"] for each in (small, large)] == ["amd64", "arm64"]


GERMAN = CLEAN.replace(",", ";").replace("0.096", "0,096").replace("1.306", "1,306").replace("131072", "131.072")
SAVED = {
    "excel": CLEAN.replace("\n", "\r\n").replace("false", "FALSE").encode("utf-8-sig"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "german": "sep=;\n" + GERMAN.replace("4750", "4.750"),
    "formatted": CLEAN.replace("8192", '"8,192"').replace("0.096", "$0.096 ").replace("4750", "4750.0"),
    "titled": "Prices,,\n\n" + CLEAN.replace("memory_mib", " Memory MiB ") + ",,,\nTotal,34,,1.402\nAs of May\n",
    "capitals": CLEAN.replace(HEADER, HEADER.upper()).replace(AWS, AWS.title()),
    "joined": CLEAN + CLEAN,
}


@pytest.mark.parametrize("form", SAVED)
def test_as_a_spreadsheet_saves_it(form, read):
    assert read(SAVED[form]) == read(CLEAN)


FULL = f"""{HEADER},zone,Spot price,accelerator_resource,accelerator_count,hugepages-2Mi,example.com/fpga,team
dl1.24xlarge,96,786432,13.1,a,4.2,habana.ai/gaudi,8,21000Mi,2,ml
dl1.24xlarge,96,786432,,b,4.4,habana.ai/gaudi,8,21000Mi,2,ml
plain,1,2048,,,,,,,,
plain,1,2048,,,0.5,,,,,
"""


def test_zones_resources_and_labels(read):
    gaudi, plain = read(FULL).types
    prices = [("on-demand", 13_100_000, "a"), ("spot", 4_200_000, "a"), ("spot", 4_400_000, "b")]
    assert gaudi.offerings == tuple(Offering(*each) for each in prices)
    assert gaudi.allocatable.items() >= {
        ("habana.ai/gaudi", 8),
        ("hugepages-2Mi", 21000 * MIB),
        ("example.com/fpga", 2),
    }
    assert gaudi.labels.items() >= {("team", "ml"), ("example.com/fpga", "2"), (f"{AWS}gpu-count", "8")}
    assert plain.offerings == (Offering("on-demand", None), Offering("spot", 500_000))


def test_what_is_written_reads_back_and_runs_no_formula(read):
    catalog = read(FULL)
    assert read(write_catalog(catalog)) == catalog
    risky = msgspec.structs.replace(catalog.types[1], name="=1+1", labels={"a": "@SUM(A1)"})
    rows = list(csv.reader(io.StringIO(write_catalog(msgspec.structs.replace(catalog, types=(risky,))))))
    assert {"'=1+1", "'@SUM(A1)"} <= set(rows[1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,vcpu\na,1\n", "no header row with the column memory_mib"),
        ("name,vcpu,memory_mib,price\na,1,1024,1\n", "no column on_demand_usd_per_hour"),
        (f"{HEADER}\n", "no instance types"),
        (f"{HEADER}\na,1,1024,cheap\n", "line 2, column on_demand_usd_per_hour: 'cheap' is not a number"),
        (f"{HEADER}\na,1,1024,-1\n", "'-1' is not a number of zero or more"),
        (f"{HEADER}\na,1,1024,0,5\n", "line 2: it has more cells"),
        (f"{HEADER}\na,1,{'9' * 40},1\n", "column memory_mib: .* is not a number"),
        (f"{HEADER}\na,,1024,1\n", "line 2: vcpu is empty"),
        (f"{HEADER}\na,1,1024,1\na,1,1024,2\n", "line 3: a has another on-demand price"),
        (f"{HEADER}\na,1,1024,1\na,2,1024,1\n", "line 3: a is described otherwise on line 2"),
        (f"{HEADER.replace(',', ';')}\na;1;1024;1,234\n", "'1,234' could be 1234 or a fraction"),
        ("# TYPE go_goroutines gauge\ngo_goroutines 4\n", "only Karpenter's leader"),
    ],
)
def test_a_fault_is_named(text, message, read):
    with pytest.raises(StowageError, match=f"catalog: .*{message}"):
        read(text)


def test_a_scrape_is_a_catalog(read):
    (scraped,) = read(SCRAPE).types
    assert scraped.offerings == (Offering("on-demand", 96_000, "a"), Offering("spot", 40_000, "a"))
    assert scraped.allocatable == read(CLEAN).types[0].allocatable


def test_fetching_from_karpenter_looks_for_its_leader(tmp_path, read):
    service = {"metadata": {"name": "k", "namespace": "ns"}, "spec": {"ports": [{"name": "http-metrics"}]}}
    answers = {
        "/api/v1/services": [json.dumps({"items": [service]})],
        "/api/v1/namespaces/ns/services/k:http-metrics/proxy/metrics": ["# TYPE standby gauge\n", SCRAPE],
    }

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(answers[self.path.partition("?")[0]].pop(0).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        kubeconfig = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
        }
        (tmp_path / "config").write_text(json.dumps(kubeconfig))
        result = CliRunner().invoke(main, ["catalog", "fetch", "--kubeconfig", str(tmp_path / "config")])
        server.shutdown()
    assert read(result.stdout) == read(SCRAPE)
