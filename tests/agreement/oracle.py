"""Asks the real kube-scheduler which nodes a pod fits.

The scheduler hands an extender the nodes that passed all its filters. Ours notes them and refuses them all, so that no
pod is ever bound and every pod of a batch meets the same cluster.
"""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.stack import Server, binary, wait_until
from tests.stack.server import LOOPBACK


def key_of(pod):
    return "{namespace}/{name}".format(**pod["metadata"])


class Extender(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.fitting[key_of(asked["Pod"])] = set(asked["NodeNames"])
        answer = json.dumps({"NodeNames": [], "FailedNodes": dict.fromkeys(asked["NodeNames"], "fits")}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(answer)))
        with contextlib.suppress(ConnectionError):  # the scheduler may be ended while it tries a pod again
            self.end_headers()
            self.wfile.write(answer)

    def log_message(self, *_):
        pass


def ask_scheduler(cluster, folder):
    """For each pending pod, the nodes that it fits and the scheduler's own words about the others."""

    def messages():
        conditions = {
            key_of(pod): next(iter(pod["status"].get("conditions", [])), {})
            for pod in cluster.list("Pod", fieldSelector="spec.nodeName=")
        }
        judged = all(condition.get("reason") == "Unschedulable" for condition in conditions.values())
        return judged and {key: condition["message"] for key, condition in conditions.items()}

    with ThreadingHTTPServer((LOOPBACK, 0), Extender) as extender:
        extender.fitting = {}
        threading.Thread(target=extender.serve_forever, args=[0.05], daemon=True).start()
        url = f"http://{LOOPBACK}:{extender.server_port}"
        configuration = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(cluster.kubeconfig), "qps": 1000, "burst": 2000},
            "leaderElection": {"leaderElect": False},
            "percentageOfNodesToScore": 100,
            "profiles": [{"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}],
            "extenders": [{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True, "httpTimeout": "60s"}],
        }
        (folder / "scheduler.json").write_text(json.dumps(configuration))
        command = [binary("kube-scheduler"), f"--config={folder / 'scheduler.json'}", "--secure-port=0"]
        try:
            # A scheduler that starts now lists the whole cluster before it judges any pod.
            with Server("scheduler", command):
                said = wait_until(messages, "the scheduler to judge every pod", timeout=180, interval=0.3)
        finally:
            extender.shutdown()
    return {key: (extender.fitting.get(key, set()), message) for key, message in said.items()}
