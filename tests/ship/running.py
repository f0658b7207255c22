"""Runs a container's own arguments and variables as a local process, since no container engine is assumed."""

from pathlib import Path

import urllib3

from tests.stack import free_port

ROOT = Path(__file__).parents[2]


def start_container(stowage, arguments, variables, replacements):
    """`replacements` maps the container's paths and addresses to local ones. Returns the URL of its metrics server."""
    local = {}
    for name, value in variables.items():
        for inside, outside in replacements.items():
            value = value.replace(inside, str(outside))
        local[name] = value
    assert local["STOWAGE_METRICS_HOST"] == "0.0.0.0", "probes and Prometheus could not reach the container"
    port = free_port()
    stowage(*arguments, env=local | {"STOWAGE_METRICS_HOST": "127.0.0.1", "STOWAGE_METRICS_PORT": port})
    return f"http://127.0.0.1:{port}"


def fetch(url):
    """The body, if the answer is 200."""
    try:
        response = urllib3.request("GET", url, retries=False, timeout=10)
    except urllib3.exceptions.HTTPError:
        return None
    return (response.data.decode() or "ok") if response.status == 200 else None
