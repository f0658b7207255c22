"""A small Kubernetes client over plain dicts, which shares no code with the product that it checks."""

import base64
import copy
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlencode

import ryaml
import urllib3

# An object's admission or owner reference needs those of the earlier stages. Other kinds go between the last two.
LOAD_STAGES = {"CustomResourceDefinition": 0, "Namespace": 0, "PriorityClass": 0, "RuntimeClass": 0, "NodePool": 1}
LOAD_STAGES |= {"Deployment": 1, "CronJob": 1, "NodeClaim": 2, "Pod": 4}
SET_BY_THE_SERVER = ("uid", "resourceVersion", "creationTimestamp", "managedFields", "generation", "selfLink")
NOT_READY = "node.kubernetes.io/not-ready"


class ApiError(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status, self.message = status, message


def is_ready(obj):
    conditions = obj.get("status", {}).get("conditions", [])
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


def read_manifests(path):
    """The objects in a YAML or JSON file, or in a folder of them."""
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.suffix in (".json", ".yaml"))
        return [obj for file in files for obj in read_manifests(file)]
    text = path.read_text()
    documents = [json.loads(text)] if path.suffix == ".json" else ryaml.loads_all(text)
    return [obj for document in documents if document for obj in document.get("items", [document])]


class Cluster:
    """The API server, as its administrator. Kinds are named as in manifests."""

    def __init__(self, server, ca_file, token, folder, wipe):
        self.server, self.ca_file, self.wipe = server, ca_file, wipe
        self.kubelets = None
        self._folder, self._token = folder, token
        self._http = urllib3.PoolManager(ca_certs=str(ca_file), maxsize=16, retries=False)
        self._resources = {}
        self.kubeconfig = self._write_kubeconfig("admin", token, "default")

    def kubeconfig_for(self, namespace, service_account):
        path = self.path("ServiceAccount", service_account, namespace) + "/token"
        token = self.request("POST", path, {"spec": {"expirationSeconds": 86400}})["status"]["token"]
        return self._write_kubeconfig(f"{namespace}.{service_account}", token, namespace)

    def request(self, method, path, body=None, **query):
        response = self._send(method, path, body, query, timeout=60)
        return response.json() if "json" in response.headers.get("Content-Type", "") else {}

    def watch(self, kind, resource_version, seconds=30, **query):
        """Yields each change's type and object, until the server ends the watch."""
        query |= {"watch": 1, "resourceVersion": resource_version, "timeoutSeconds": seconds}
        response = self._send("GET", self.path(kind), None, query, timeout=seconds + 10, preload_content=False)
        try:
            for line in response:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise ApiError(event["object"]["code"], event["object"]["message"])
                yield event["type"], event["object"]
        finally:
            response.close()

    def path(self, kind, name="", namespace=None):
        if kind not in self._resources:
            self._discover()
        prefix, plural, namespaced = self._resources[kind]
        if namespaced and (name or namespace):
            prefix += f"/namespaces/{namespace or 'default'}"
        return f"{prefix}/{plural}/{name}".rstrip("/")

    def get(self, kind, name, namespace=None):
        return self._unless_missing("GET", self.path(kind, name, namespace))

    def list(self, kind, namespace=None, **query):
        listing = self.request("GET", self.path(kind, namespace=namespace), **query)
        return [{"apiVersion": listing["apiVersion"], "kind": kind, **obj} for obj in listing["items"]]

    def patch(self, kind, name, merge_patch, namespace=None, subresource=""):
        return self.request("PATCH", f"{self.path(kind, name, namespace)}/{subresource}".rstrip("/"), merge_patch)

    def delete(self, kind, name, namespace=None, force=False):
        path = self.path(kind, name, namespace)
        options = {"propagationPolicy": "Background"} | ({"gracePeriodSeconds": 0} if force else {})
        self._unless_missing("DELETE", path, options)
        if force:
            self._unless_missing("PATCH", path, {"metadata": {"finalizers": None}})

    def create(self, obj):
        """Creates it as written, status included, and its namespace if that is missing."""
        kind, namespace = obj["kind"], obj["metadata"].get("namespace", "default")
        obj = {**obj, "metadata": {k: v for k, v in obj["metadata"].items() if k not in SET_BY_THE_SERVER}}
        path = self.path(kind, namespace=namespace)
        created = self._unless_missing("POST", path, obj)
        if created is None:
            try:
                self.request("POST", self.path("Namespace"), {"metadata": {"name": namespace}})
            except ApiError as error:
                if error.status != 409:
                    raise
            created = self.request("POST", path, obj)
        name = created["metadata"]["name"]
        if kind == "Node":  # it keeps its status, but admission adds the not-ready taint
            taints = obj.get("spec", {}).get("taints")
            return self.patch(kind, name, {"spec": {"taints": taints}}) if is_ready(obj) else created
        if obj.get("status"):
            status_path = self.path(kind, name, namespace) + "/status"
            return self._unless_missing("PATCH", status_path, {"status": obj["status"]}) or created
        return created

    def load(self, objects):
        """Creates many objects, owners first, pointing owner references at the new uids."""
        objects = read_manifests(objects) if isinstance(objects, Path) else copy.deepcopy(list(objects))
        uids = {}

        def create(obj):
            metadata = obj["metadata"]
            for owner in metadata.get("ownerReferences", []):
                new_uid = uids.get((owner["kind"], metadata.get("namespace"), owner["name"]))
                owner["uid"] = new_uid or uids.get((owner["kind"], None, owner["name"])) or owner["uid"]
            existing = obj["kind"] in ("Namespace", "PriorityClass") and self.get(obj["kind"], metadata["name"])
            created = (existing or self.create(obj))["metadata"]
            uids[obj["kind"], metadata.get("namespace"), created["name"]] = created["uid"]

        with ThreadPoolExecutor(8) as pool:
            for stage in range(5):
                list(pool.map(create, [obj for obj in objects if LOAD_STAGES.get(obj["kind"], 3) == stage]))

    def _send(self, method, path, body, query, **options):
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        response = self._http.request(
            method,
            f"{self.server}{path}{'?' if query else ''}{urlencode(query)}",
            body=None if body is None else json.dumps(body),
            headers={"Authorization": f"Bearer {self._token}", "Content-Type": content_type},
            **options,
        )
        if response.status >= 400:
            raise ApiError(response.status, response.data.decode())
        return response

    def _unless_missing(self, method, path, body=None):
        try:
            return self.request(method, path, body)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def _discover(self):
        groups = self.request("GET", "/apis")["groups"]
        for prefix in ["/api/v1", *(f"/apis/{each['groupVersion']}" for group in groups for each in group["versions"])]:
            for resource in (self._unless_missing("GET", prefix) or {}).get("resources", []):
                if "/" not in resource["name"]:
                    self._resources.setdefault(resource["kind"], (prefix, resource["name"], resource["namespaced"]))

    def _write_kubeconfig(self, user, token, namespace):
        authority = base64.b64encode(self.ca_file.read_bytes()).decode()
        cluster = {"server": self.server, "certificate-authority-data": authority}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user, "namespace": namespace}}],
        }
        path = self._folder / f"{user}.kubeconfig"
        path.write_text(json.dumps(config))
        return path
