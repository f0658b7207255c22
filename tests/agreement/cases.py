"""Seeded random clusters, each with pending pods that mix every kind of scheduling constraint."""

import random

from tests.stack import manifests

HOST, ZONE, RACK = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "example.com/rack"
ZONES = ["a", "b", "c"]
NODE_LABELS = {ZONE: ZONES, RACK: ["r1", "r2", "r3", "r4"], "disk": ["ssd", "hdd"], "generation": ["3", "5", "7", "x"]}
POD_LABELS = {"app": ["web", "db", "cache"], "version": ["1", "2"]}
NAMESPACES = {"shop": {"team": "red"}, "bank": {"team": "red", "audited": "yes"}, "lab": {"team": "blue"}}
TAINT_KEYS, EFFECTS = ["dedicated", "gpu"], ["NoSchedule", "NoExecute", "PreferNoSchedule"]
DRIVERS = ["disk.example.com", "share.example.com"]
SIZES = {
    "cpu": ["0", "100m", "0.25", "500m", "1", "1500m", "2"],
    "memory": ["128Mi", "500M", "1Gi", "1e9", "1.5Gi", "3G"],
    "ephemeral-storage": ["1Gi", "6G", "10Gi"],
    "hugepages-2Mi": ["128Mi", "512Mi"],
    "example.com/gpu": ["1", "2"],
}


def _object(api_version, kind, name, metadata=None, **rest):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **(metadata or {})}, **rest}


class World:
    """`standing` is the cluster. Each of `probes` is judged against it alone."""

    def __init__(self, seed, nodes=12, probes=100):
        self.random = random.Random(seed)
        self.nodes = [f"node-{number}" for number in range(nodes)]
        self.claims = {namespace: [] for namespace in NAMESPACES}
        self.standing = [_object("v1", "Namespace", name, {"labels": labels}) for name, labels in NAMESPACES.items()]
        overhead = {"podFixed": {"cpu": "250m", "memory": "256Mi"}}
        self.standing.append(_object("node.k8s.io/v1", "RuntimeClass", "sandbox", handler="vm", overhead=overhead))
        self.standing += self._storage_classes()
        for name in self.nodes:
            self.standing += self._node(name)
        residents = [
            self._pod(f"resident-{n}", self.pick(self.nodes)) for n in range(self.random.randint(5, 3 * nodes))
        ]
        self.standing += residents
        self.terminating = [pod["metadata"] for pod in residents if self.chance(0.08)]
        self.probes = [self._pod(f"probe-{number}") for number in range(probes)]

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, choices):
        return self.random.choice(list(choices))

    def some(self, choices, most=2):
        return self.random.sample(list(choices), self.random.randint(1, min(most, len(choices))))

    def several(self, make, most=2):
        return [make() for _ in range(self.random.randint(1, most))]

    def sometimes(self, probability, **makers):
        return {field: make() for field, make in makers.items() if self.chance(probability)}

    def _node(self, name):
        node = manifests.node(name, pool=None, unschedulable=self.chance(0.06))
        node["metadata"]["labels"] = {HOST: name} | {
            k: self.pick(v) for k, v in NODE_LABELS.items() if self.chance(0.9)
        }
        room = {"cpu": self.pick(["2", "3920m", "8"]), "memory": self.pick(["4Gi", "8G", "15Gi"])}
        room |= {"pods": self.pick(["3", "110", "110", "110"]), "ephemeral-storage": self.pick(["10Gi", "20G"])}
        room |= {name: self.pick(SIZES[name]) for name in ("hugepages-2Mi", "example.com/gpu") if self.chance(0.6)}
        node["status"] |= {"capacity": room, "allocatable": room}
        node["spec"]["taints"] = [
            {"key": key, "value": self.pick(["", "x", "y"]), "effect": self.pick(EFFECTS)}
            for key in TAINT_KEYS
            if self.chance(0.15)
        ]
        if node["spec"]["unschedulable"]:  # as the node controller would
            node["spec"]["taints"].append({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"})
        drivers = [
            {"name": driver, "nodeID": name, **self.sometimes(0.8, allocatable=lambda: {"count": self.pick([1, 2, 3])})}
            for driver in DRIVERS
        ]
        csi_node = _object("storage.k8s.io/v1", "CSINode", name, spec={"drivers": drivers})
        return [node, csi_node] if self.chance(0.85) else [node]

    def _storage_classes(self):
        def storage_class(name, driver, mode="WaitForFirstConsumer", **rest):
            return _object(
                "storage.k8s.io/v1", "StorageClass", name, provisioner=driver, volumeBindingMode=mode, **rest
            )

        zones = self.several(lambda: {"matchLabelExpressions": [{"key": ZONE, "values": self.some(ZONES, 1)}]}, 1)
        racks = {"matchLabelExpressions": [{"key": RACK, "values": self.some(NODE_LABELS[RACK])}]}
        return [
            storage_class("anywhere", DRIVERS[0]),
            storage_class("zonal", DRIVERS[0], allowedTopologies=zones),
            storage_class("either", DRIVERS[1], allowedTopologies=[*zones, racks]),
            storage_class("immediate", DRIVERS[0], "Immediate"),
        ]

    def _claim(self, namespace, bound):
        known = self.claims[namespace]
        if known and self.chance(0.25):
            return self.pick(known)  # a shared volume is attached to a node only once
        name = f"claim-{len(self.standing)}"
        spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
        claim = _object("v1", "PersistentVolumeClaim", name, {"namespace": namespace}, spec=spec)
        self.standing.append(claim)
        if not bound:
            spec["storageClassName"] = self.pick(["anywhere", "zonal", "either"] * 3 + ["immediate"])
            return name
        known.append(name)
        spec["volumeName"], claim["status"] = name, {"phase": "Bound"}
        claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
        volume = {"capacity": {"storage": "1Gi"}, "accessModes": spec["accessModes"]}
        volume |= {"csi": {"driver": self.pick(DRIVERS), "volumeHandle": name}}
        volume |= {"claimRef": {"namespace": namespace, "name": name}}
        if self.chance(0.6):
            terms = self.several(lambda: {"matchExpressions": [self._node_requirement()]}, 3)
            volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
        self.standing.append(_object("v1", "PersistentVolume", name, spec=volume))
        return name

    def _pod(self, name, node=None):
        namespace = self.pick(["shop", "shop", *NAMESPACES])
        labels = {key: self.pick(values) for key, values in POD_LABELS.items() if self.chance(0.9)}
        pod = manifests.pod(name, node, namespace=namespace, labels=labels)
        spec, small = pod["spec"], node is not None
        spec["containers"] = self.several(lambda: self._container(small))
        spec |= self.sometimes(
            0.2,
            initContainers=lambda: self.several(lambda: self._container(small) | self._sidecar(), 3),
            runtimeClassName=lambda: "sandbox",
            nodeSelector=lambda: {key: self.pick(NODE_LABELS[key]) for key in self.some(NODE_LABELS, 1)},
        )
        containers = spec["containers"] + spec.get("initContainers", [])
        for number, container in enumerate(containers):
            container["name"] = f"c{number}"
        if self.chance(0.25):
            port = {"containerPort": 80, "hostPort": self.pick([80, 443]), "protocol": self.pick(["TCP", "TCP", "UDP"])}
            self.pick(containers)["ports"] = [port | {"hostIP": self.pick(["", "0.0.0.0", "10.0.0.1", "10.0.0.2"])}]
        if self.chance(0.06):
            for container in containers:
                container["resources"] = {}
            spec["resources"] = {"requests": {resource: self.pick(SIZES[resource]) for resource in ("cpu", "memory")}}
        if self.chance(0.25):
            claims = dict.fromkeys(self.several(lambda: self._claim(namespace, small or self.chance(0.6))))
            spec["volumes"] = [{"name": claim, "persistentVolumeClaim": {"claimName": claim}} for claim in claims]
        spec |= self.sometimes(0.5, tolerations=lambda: self.several(self._toleration))
        spec |= self.sometimes(0.35, topologySpreadConstraints=self._spreads)
        spec["affinity"] = self.sometimes(0.3, nodeAffinity=self._node_affinity)
        spec["affinity"] |= self.sometimes(0.2, podAffinity=self._pod_affinity)
        spec["affinity"] |= self.sometimes(0.1 if node else 0.25, podAntiAffinity=self._pod_affinity)
        if node and self.chance(0.08):
            pod["status"] = {"phase": self.pick(["Succeeded", "Failed"])}
        return pod

    def _container(self, small):
        odds = {"cpu": 0.9, "memory": 0.8, "ephemeral-storage": 0.1, "hugepages-2Mi": 0.04, "example.com/gpu": 0.04}
        sizes = {name: self.pick(SIZES[name][: 3 if small else None]) for name in odds if self.chance(odds[name])}
        if "hugepages-2Mi" in sizes:
            sizes.setdefault("memory", "128Mi")
        if self.chance(0.15):  # the API server copies limits to requests
            return {"image": "app", "resources": {"limits": sizes}}
        limits = {name: sizes[name] for name in ("hugepages-2Mi", "example.com/gpu") if name in sizes}
        return {"image": "app", "resources": {"requests": sizes, "limits": limits}}

    def _sidecar(self):
        return self.sometimes(0.5, restartPolicy=lambda: "Always")

    def _toleration(self):
        effect = self.sometimes(0.5, effect=lambda: self.pick(EFFECTS))
        if self.chance(0.2):
            return {"operator": "Exists", **effect}
        how = self.pick([{"operator": "Exists"}, {"operator": "Equal", "value": self.pick(["", "x", "y"])}])
        return {"key": self.pick([*TAINT_KEYS, "node.kubernetes.io/unschedulable"]), **how, **effect}

    def _requirement(self, labels):
        key, operator = self.pick(labels), self.pick(["In", "In", "In", "NotIn", "NotIn", "Exists", "DoesNotExist"])
        return {"key": key, "operator": operator} | ({"values": self.some(labels[key])} if "In" in operator else {})

    def _node_requirement(self):
        if self.chance(0.15):
            return {"key": "generation", "operator": self.pick(["Gt", "Lt"]), "values": [self.pick("3457")]}
        return self._requirement(NODE_LABELS | {HOST: self.nodes})

    def _node_term(self):
        if self.chance(0.04):
            return {}  # matches no node
        term = {"matchExpressions": self.several(self._node_requirement)}
        if self.chance(0.15):
            field = {"key": "metadata.name", "operator": self.pick(["In", "NotIn"]), "values": self.some(self.nodes, 1)}
            return {"matchFields": [field]} | (term if self.chance(0.5) else {})
        return term

    def _node_affinity(self):
        if self.chance(0.15):
            preference = {"weight": 50, "preference": {"matchExpressions": [self._node_requirement()]}}
            return {"preferredDuringSchedulingIgnoredDuringExecution": [preference]}
        return {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": self.several(self._node_term)}}

    def _selector(self, labels):
        if self.chance(0.08):
            return {}
        if self.chance(0.7):
            key = next(iter(labels))
            return {"matchLabels": {key: self.pick(labels[key])}}
        return {"matchExpressions": self.several(lambda: self._requirement(labels))}

    def _pod_selector(self, *key_fields):
        if self.chance(0.04):
            return {}  # no selector matches no pod
        if self.chance(0.25):
            return {"labelSelector": self._selector({"app": POD_LABELS["app"]}), self.pick(key_fields): ["version"]}
        return {"labelSelector": self._selector(POD_LABELS)}

    def _spreads(self):
        return [
            {"topologyKey": key, "maxSkew": self.pick([1, 1, 1, 2]), **self._pod_selector("matchLabelKeys")}
            | self.pick([{"whenUnsatisfiable": "ScheduleAnyway"}, *[self._hard_spread()] * 5])
            | self.sometimes(0.5, nodeAffinityPolicy=self._policy, nodeTaintsPolicy=self._policy)
            for key in self.some([HOST, ZONE, RACK])
        ]

    def _hard_spread(self):
        return {"whenUnsatisfiable": "DoNotSchedule"} | self.sometimes(0.3, minDomains=lambda: self.pick([2, 3, 4, 13]))

    def _policy(self):
        return self.pick(["Honor", "Ignore"])

    def _pod_term(self):
        namespace_labels = {
            "team": ["red", "blue"],
            "audited": ["yes"],
            "kubernetes.io/metadata.name": list(NAMESPACES),
        }
        return (
            {"topologyKey": self.pick([HOST, HOST, ZONE, RACK])}
            | self._pod_selector("matchLabelKeys", "mismatchLabelKeys")
            | self.sometimes(0.25, namespaces=lambda: self.some(NAMESPACES))
            | self.sometimes(0.25, namespaceSelector=lambda: self._selector(namespace_labels))
        )

    def _pod_affinity(self):
        if self.chance(0.15):
            preference = {"weight": 50, "podAffinityTerm": self._pod_term()}
            return {"preferredDuringSchedulingIgnoredDuringExecution": [preference]}
        return {"requiredDuringSchedulingIgnoredDuringExecution": self.several(self._pod_term)}
