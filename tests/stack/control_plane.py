"""A real Kubernetes control plane: etcd, the API server and, when asked for, the scheduler and the controllers."""

import base64
import json
import secrets
from functools import partial

import urllib3

from tests.stack.certificates import write_certificates
from tests.stack.cluster import ApiError, Cluster
from tests.stack.crds import definitions
from tests.stack.install import binary
from tests.stack.server import LOOPBACK, Server, free_port, scratch_folder, wait_until

# Without the node lifecycle controller, which would want a heartbeat from every node.
CONTROLLERS = "deployment,replicaset,statefulset,daemonset,job,disruption,garbagecollector,namespace"
CLIENT_FLAGS = ["--leader-elect=false", "--secure-port=0", "--kube-api-qps=1000", "--kube-api-burst=2000"]
# What the API server writes for itself, some of it after it is ready.
OWN_KEYS = (
    *(b"/registry/masterleases/", b"/registry/leases/kube-system/apiserver-", b"/registry/ranges/"),
    *(b"/registry/configmaps/kube-system/extension-", b"/registry/configmaps/kube-system/kube-apiserver-"),
    *(b"/registry/apiregistration.k8s.io/", b"/registry/flowschemas/", b"/registry/prioritylevelconfigurations/"),
    *(b"/registry/namespaces/kube-", b"/registry/servicecidrs/", b"/registry/ipaddresses/10.0.0.1"),
)
ETCD_FOLDERS = {"Node": "minions", "NodePool": "karpenter.sh/nodepools", "NodeClaim": "karpenter.sh/nodeclaims"}


class ControlPlane:
    def __init__(self, scheduler=False, controllers=False, crds=True, api_server_flags=(), scheduler_flags=()):
        self._wanted = (scheduler, controllers)
        self._crds = definitions() if crds else []
        self._own_keys = None
        folder = scratch_folder("cluster")
        ca_file, certificate, key = write_certificates(folder)
        token = secrets.token_hex(16)
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        port, peer_url, self._etcd_url = free_port(), *(f"http://{LOOPBACK}:{free_port()}" for _ in range(2))
        self.cluster = Cluster(f"https://{LOOPBACK}:{port}", ca_file, token, folder, self.wipe)
        etcd = [
            *(binary("etcd"), "--data-dir=data", "--unsafe-no-fsync", "--quota-backend-bytes=8000000000"),
            *(f"--listen-client-urls={self._etcd_url}", f"--advertise-client-urls={self._etcd_url}"),
            *(f"--listen-peer-urls={peer_url}", f"--initial-advertise-peer-urls={peer_url}"),
            *(f"--initial-cluster=default={peer_url}", "--heartbeat-interval=20", "--election-timeout=100"),
        ]
        api_server = [
            *(binary("kube-apiserver"), f"--etcd-servers={self._etcd_url}", "--service-cluster-ip-range=10.0.0.0/24"),
            *(f"--bind-address={LOOPBACK}", f"--advertise-address={LOOPBACK}", f"--secure-port={port}"),
            *(f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}", "--endpoint-reconciler-type=none"),
            *(f"--token-auth-file={folder / 'tokens.csv'}", "--authorization-mode=RBAC", "--allow-privileged"),
            *(f"--service-account-key-file={certificate}", f"--service-account-signing-key-file={key}"),
            *("--service-account-issuer=test", "--disable-admission-plugins=ServiceAccount"),
            *("--shutdown-watch-termination-grace-period=1s", "--shutdown-send-retry-after", *api_server_flags),
        ]
        client = [f"--kubeconfig={self.cluster.kubeconfig}", *CLIENT_FLAGS]
        self.etcd = Server("etcd", etcd, lambda: _answers(self._etcd_keys))
        self.api_server = Server("api-server", api_server, lambda: _answers(self.cluster.request, "GET", "/readyz"))
        self.scheduler = Server("scheduler", [binary("kube-scheduler"), *client, *scheduler_flags])
        self.controller_manager = Server(
            "controller-manager", [binary("kube-controller-manager"), f"--controllers={CONTROLLERS}", *client]
        )

    def start(self):
        self.etcd.start()
        self.api_server.start()
        if self._own_keys is None:
            wait_until(lambda: self.cluster.get("Namespace", "default"), "the default namespace")
            self._install_crds()
            self._own_keys = self._etcd_keys()
        self.run(*self._wanted)
        return self

    def run(self, scheduler, controllers):
        """Starts or ends the scheduler and the controllers, which keep no state of their own."""
        for server, wanted in ((self.scheduler, scheduler), (self.controller_manager, controllers)):
            server.start() if wanted else server.kill()

    def preload(self, manifests):
        """Puts a generated cluster straight into etcd, which takes seconds where the API would take minutes."""
        namespaces = {each["metadata"].get("namespace", "default") for each in manifests}
        self.cluster.load([{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": n}} for n in namespaces])
        self.api_server.kill()
        puts = [_put(each) for each in manifests if each["kind"] != "Namespace"]
        for first in range(0, len(puts), 128):
            self._etcd("txn", {"success": puts[first : first + 128]})
        self.api_server.start()
        for kind in ("Pod", "Node", "NodeClaim"):
            is_served = partial(_answers, partial(self.cluster.list, kind, limit=1))
            wait_until(is_served, f"{kind} to be served", timeout=300, interval=0.5)

    def wipe(self):
        """Deletes everything that tests made straight from etcd, where no finalizer or grace period can delay it."""

        def is_empty():
            # Owners go before pods, so that the controllers do not make more.
            made = (key for key in self._etcd_keys() - self._own_keys if not key.startswith(OWN_KEYS))
            keys = sorted(made, key=lambda key: key.startswith(b"/registry/pods/"))
            for start in range(0, len(keys), 100):
                deletions = [{"request_delete_range": {"key": _encode(key)}} for key in keys[start : start + 100]]
                self._etcd("txn", {"success": deletions})
            return not keys

        wait_until(is_empty, "the cluster to be empty")
        self._install_crds()

    def close(self):
        for server in (self.controller_manager, self.scheduler, self.api_server, self.etcd):
            server.close()

    def _install_crds(self):
        installed = {crd["metadata"]["name"] for crd in self.cluster.list("CustomResourceDefinition")}
        missing = [crd for crd in self._crds if crd["metadata"]["name"] not in installed]
        self.cluster.load(missing)
        for crd in missing:
            kind = crd["spec"]["names"]["kind"]
            wait_until(lambda kind=kind: _answers(self.cluster.list, kind), f"{kind} to be served")

    def _etcd(self, call, body):
        response = urllib3.request("POST", f"{self._etcd_url}/v3/kv/{call}", json=body, retries=False, timeout=60)
        if response.status != 200:
            raise ApiError(response.status, response.data.decode())
        return response.json()

    def _etcd_keys(self):
        found = self._etcd("range", {"key": _encode(b"/registry/"), "range_end": _encode(b"/s"), "keys_only": True})
        return {base64.b64decode(each["key"]) for each in found.get("kvs", [])}

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.close()


def _encode(key):
    return base64.b64encode(key).decode()


def _put(manifest):
    kind, meta = manifest["kind"], {k: v for k, v in manifest["metadata"].items() if k != "resourceVersion"}
    key = "/".join(filter(None, [ETCD_FOLDERS.get(kind, f"{kind.lower()}s"), meta.get("namespace"), meta["name"]]))
    texts = {"key": f"/registry/{key}", "value": json.dumps({**manifest, "metadata": meta})}
    return {"request_put": {name: _encode(text.encode()) for name, text in texts.items()}}


def _answers(call, *arguments):
    try:
        call(*arguments)
    except (ApiError, KeyError, urllib3.exceptions.HTTPError):
        return False
    return True
