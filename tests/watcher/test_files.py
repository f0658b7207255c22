import gzip
import io
import json
import tarfile
import zipfile

import pytest
import yaml
from click.testing import CliRunner

from pipeline.cli.main import main
from pipeline.model.base import StowageError
from pipeline.model.control import Unreadable
from pipeline.watcher import yaml_documents
from pipeline.watcher.convert import from_dicts
from pipeline.watcher.files import read_paths
from tests.stack.manifests import node, pod

OBJECTS = [node("n"), pod("a", "n"), pod("b", "n", cpu="2")]
LIST = {"apiVersion": "v1", "items": OBJECTS, "kind": "List"}
BARE = [{key: value for key, value in each.items() if key not in ("kind", "apiVersion")} for each in OBJECTS]
TYPED = [
    {"kind": "NodeList", "apiVersion": "v1", "items": BARE[:1]},
    {"kind": "EventList", "apiVersion": "v1", "items": None},
    {"kind": "PodList", "apiVersion": "v1", "items": BARE[1:2]},
    {"kind": "PodList", "apiVersion": "v1", "items": BARE[2:]},
]


def printed(value):
    return json.dumps(value, indent=4) + "\n"


def as_yaml(value):
    return yaml.safe_dump(json.loads(json.dumps(value)))


LOG = "==== START logs for container c of pod a ====\n" + printed(pod("logged")) + "no line end"
LOG += "==== END logs for container c of pod a ====\n"
JSON, YAML = printed(LIST), as_yaml(LIST)
BUNDLE = {"b/nodes.json": printed(BARE[:1]), "b/pods/default.json": printed(TYPED[2]), "b/pods/b.yml": as_yaml(BARE[2])}
BUNDLE |= {"b/logs.txt": LOG, "b/notes.md": "metadata: [", "b/other.json": "{broken", "b/._nodes.json": "metadata {"}


def tarred(files):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


FORMS = {
    "json": JSON,
    "yaml": YAML,
    "documents": "---\n".join(map(as_yaml, OBJECTS)) + "---\nkind: Other\non: 1\nenum:\n- =\n---\n",
    "yaml joined with cat": "".join(map(as_yaml, TYPED)),
    "json between dashes": "\n---\n".join(map(json.dumps, OBJECTS)),
    "lines": "\n".join(map(json.dumps, OBJECTS)),
    "array": printed(OBJECTS),
    "no kinds": printed(BARE),
    "fenced": f"Ours\n```yaml\n{YAML}```\n",
    "aliases": yaml.safe_dump(LIST),
    "cluster-info": LOG.join(map(printed, TYPED)),
    "cluster-info as yaml": (LOG + "---\n").join(map(as_yaml, TYPED)),
    "pasted": "$ kubectl get\n```json\n{\n  " + ", // next\n".join(printed(t).strip() for t in TYPED) + "\n}\n```\n",
    "powershell": LOG.join(map(printed, TYPED)).replace("\n", "\r\n").encode("utf-16"),
    "notepad": YAML.replace("\n", "\r\n").encode("utf-8-sig"),
    "windows-1252": JSON.replace('"app"', '"café"').encode("cp1252"),
    "gzip": gzip.compress(JSON.encode()),
    "tar.gz": gzip.compress(tarred(BUNDLE)),
    "zip": zipped(BUNDLE),
}


@pytest.fixture
def read(tmp_path):
    def read_saved(data):
        (tmp_path / "dump").write_bytes(data.encode() if isinstance(data, str) else data)
        return sorted(read_paths([tmp_path / "dump"]), key=lambda each: each.key)

    return read_saved


EXPECTED = sorted(from_dicts(OBJECTS), key=lambda each: each.key)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_objects(form, read):
    assert read(FORMS[form]) == EXPECTED


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_long_yaml_list_is_read_in_batches(read, monkeypatch, ending):
    monkeypatch.setattr(yaml_documents, "_BATCH", 10)
    assert read(YAML.replace("\n", ending)) == EXPECTED
    with pytest.raises(StowageError, match="cut short"):
        read(YAML[: YAML.rindex("- apiVersion")])


def test_a_folder_with_a_loop_and_later_paths_winning(tmp_path):
    for name, text in BUNDLE.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "b/loop").symlink_to(tmp_path / "b")
    (tmp_path / "later.json").write_text(printed(pod("a", "elsewhere")))
    nodes = {each.key: getattr(each, "node", "") for each in read_paths([tmp_path / "b", tmp_path / "later.json"])}
    assert nodes == {"n": "", "default/a": "elsewhere", "default/b": "n"}


def test_a_bad_object_stops_only_itself(read):
    *good, bad = sorted(read(printed([*OBJECTS, pod("c", "n", cpu="1 core")])), key=lambda o: type(o) is Unreadable)
    assert good == EXPECTED
    assert bad.node == "n"
    assert "dump cannot be read: spec.containers[0].resources.requests.cpu: '1 core' is not a quantity" in bad.message


LAUGHS = "a0: &a0 {x: x}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60))
REFUSED = {
    "empty": ("", "no Kubernetes objects"),
    "table": ("NAME  READY\nweb   1/1\n", "no Kubernetes objects"),
    "cut json": (JSON[:-200], "cut short"),
    "cut yaml": (YAML[: YAML.rindex("- apiVersion")], "cut short"),
    "cut log": (printed(TYPED[0]) + LOG[:80], "cut short inside this log"),
    "cut gzip": (FORMS["gzip"][:-20], "cannot be unpacked"),
    "cut tar": (tarred({"a.json": "{}", "b.json": JSON})[:1024], "cut short"),
    "lost opening": (printed(TYPED[0]) + printed(TYPED[2])[2:], "belongs to no whole document"),
    "bad json": (JSON.replace('"items":', '"items"'), "line 3: JSON is malformed"),
    "bad yaml": ("kind: A\n---\nkind: B\n\tb: 1\n", "line 4"),
    "one page": (printed(TYPED[2] | {"metadata": {"continue": "abc"}}), "one page of a longer list"),
    "laughs": (LAUGHS, "aliases expand past the limit"),
    "endless alias": ("kind: Pod\na: &a [*a]\n", "aliases expand past the limit"),
    "deep json": ("[" * 500_000 + "]" * 500_000, "nested more than"),
    "deep yaml": ("a: " + "[" * 500_000 + "]" * 500_000, "nested more than"),
    "deep blocks": ("- " * 100_000 + "a", "nested more than"),
    "gzip bomb": (gzip.compress(bytes(1 << 20)) * 200, "limit"),
    "layers": (gzip.compress(gzip.compress(gzip.compress(gzip.compress(FORMS["gzip"])))), "layers deep"),
    "newer snapshot": ('{"kind": "StowageSnapshot", "version": 2, "objects": 1}', "has format 2"),
    "broken member": (zipped(BUNDLE | {"b/pods/c.json": JSON[:-200]}), "c.json: the JSON is cut short"),
    "empty member": (zipped(BUNDLE | {"b/shop/pods.json": ""}), "its pods are missing"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_could_hide_a_pod_or_run_away_is_refused(case, read):
    data, message = REFUSED[case]
    with pytest.raises(StowageError, match=f"dump.*{message}"):
        read(data)


def test_a_snapshot_reads_back_with_its_catalog(tmp_path):
    (tmp_path / "c.csv").write_text("name,vcpu,memory_mib,on_demand_usd_per_hour\nm.4,4,16384,0.2\n")
    arguments = ["snapshot", "-", "--catalog", str(tmp_path / "c.csv"), "-f", str(tmp_path / "s.gz")]
    assert CliRunner().invoke(main, arguments, input=YAML).exit_code == 0
    catalog, *objects = read_paths([tmp_path / "s.gz"])
    assert sorted(objects, key=lambda each: each.key) == EXPECTED
    assert catalog.types[0].offerings[0].price == 200_000


def test_a_failed_snapshot_keeps_the_earlier_file(tmp_path):
    (tmp_path / "s").write_text("earlier")
    result = CliRunner().invoke(main, ["snapshot", str(tmp_path / "absent"), "-f", str(tmp_path / "s")])
    assert (result.exit_code, (tmp_path / "s").read_text()) == (1, "earlier")
    assert "absent: No such file" in result.output
