"""How long reading a dump takes, against json.loads of the same cluster, and how much memory it needs.

python -m benchmarks.load [--nodes 700 5000] [--profile slack] [--forms json gzip yaml snapshot] [--dump FILE]
"""

import argparse
import gzip
import json
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import ryaml

from pipeline.simulation.generator import PROFILES, generate
from pipeline.watcher.files import read_paths
from pipeline.watcher.snapshots import write_snapshot

# Each reading has a process of its own, so that none finds the caches warm.
MEASURE = """
import json, pathlib, re, sys, time
from pipeline.watcher.files import read_paths
began = time.perf_counter()
read = read_paths(sys.argv[2:]) if sys.argv[1] == "stowage" else json.loads(pathlib.Path(sys.argv[2]).read_bytes())
seconds = time.perf_counter() - began
print(seconds, re.search(r"VmHWM:\\s*([0-9]+)", pathlib.Path("/proc/self/status").read_text())[1])
"""
FORMS = {
    "json": lambda dump: dump.read_bytes(),
    "gzip": lambda dump: gzip.compress(dump.read_bytes(), compresslevel=6),
    "yaml": lambda dump: as_yaml(json.loads(dump.read_bytes())["items"]),
    "snapshot": lambda dump: write_snapshot(read_paths([dump]), datetime.now(UTC)),
}


def as_yaml(items):
    return f"apiVersion: v1\nitems:\n{''.join(ryaml.dumps([item]) for item in items)}kind: List\n".encode()


def measure(reader, path, repeats):
    command = [sys.executable, "-c", MEASURE, reader, str(path)]
    runs = [subprocess.check_output(command, text=True).split() for _ in range(repeats)]
    return min(float(seconds) for seconds, _ in runs), max(int(kib) for _, kib in runs) // 1024


def compare(dump, folder, forms, repeats):
    baseline, _ = measure("json", dump, repeats)
    result = {"jsonLoadsSeconds": round(baseline, 3)}
    for form in forms:
        path = folder / form
        path.write_bytes(FORMS[form](dump))
        seconds, peak = measure("stowage", path, repeats)
        result[form] = {
            "fileMiB": round(path.stat().st_size / 2**20, 1),
            "seconds": round(seconds, 3),
            "timesJsonLoads": round(seconds / baseline, 2),
            "peakMiB": peak,
        }
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[700, 5000])
    parser.add_argument("--profile", choices=PROFILES, default="slack")
    parser.add_argument("--forms", choices=FORMS, nargs="+", default=list(FORMS))
    parser.add_argument("--dump", type=Path, help="a JSON List to read instead of a generated cluster")
    parser.add_argument("--repeats", type=int, default=3)
    options, results = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if options.dump:
            results[options.dump.name] = compare(options.dump, folder, options.forms, options.repeats)
        for nodes in () if options.dump else options.nodes:
            generate(options.profile, nodes).write(folder)
            results[nodes] = compare(folder / "cluster.json", folder, options.forms, options.repeats)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
