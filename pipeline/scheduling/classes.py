"""Pods interned into classes, so that each rule is worked out once for all the pods that share it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.cluster.state import State
from pipeline.model import names
from pipeline.model.pods import Placement, Pod, Shape
from pipeline.scheduling.labels import LabelIndex
from pipeline.scheduling.volumes import Mount, mounts_of

REQUIRED_ONLY, WORTH_A_NODE, ALL_PREFERENCES = range(3)


class PodClass(NamedTuple):
    shape: Shape
    mounts: tuple[Mount, ...] = ()  # without the claims' names
    terminating: bool = False
    strictness: int = REQUIRED_ONLY  # WORTH_A_NODE leaves out preferences between hosts, for which no node is bought

    @property
    def requests(self) -> tuple[tuple[str, int], ...]:
        drivers = [mount.driver for mount in self.mounts if mount.driver]
        attachments = [(names.ATTACHMENTS_PREFIX + driver, drivers.count(driver)) for driver in sorted(set(drivers))]
        return (*self.shape.requests, *attachments) if drivers else self.shape.requests


def has_preferences(placement: Placement) -> bool:
    return (
        bool(placement.preferred_nodes)
        or any(not spread.required for spread in placement.spreads)
        or any(term.weight for term in placement.affinity + placement.anti_affinity)
    )


class Classes:
    def __init__(self, state: State, pods: Sequence[Pod]) -> None:
        self.mounts = {index: mounts_of(state, pod) for index, pod in enumerate(pods) if pod.claims}
        keys: list[Shape | PodClass] = [
            PodClass(pod.shape, terminating=True) if pod.terminating else pod.shape for pod in pods
        ]
        for index, mounts in self.mounts.items():
            nameless = tuple(Mount("", *mount[1:]) for mount in mounts)
            keys[index] = PodClass(pods[index].shape, nameless, pods[index].terminating)
        number_of = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        self.of_pod = np.array([number_of[key] for key in keys], np.int32)
        self.all = [PodClass(key) if isinstance(key, Shape) else key for key in number_of]

        # A class with preferences gets stricter twins, in which they count as rules.
        self.twin = np.tile(np.arange(len(self.all), dtype=np.int32), (3, 1))
        if state.settings.respect_preferences:
            for number, plain in enumerate(self.all[:]):
                if has_preferences(plain.shape.placement) and not plain.terminating:
                    for strictness in (WORTH_A_NODE, ALL_PREFERENCES):
                        self.twin[strictness, number] = len(self.all)
                        self.all.append(plain._replace(strictness=strictness))

        label_sets: dict[tuple[str, tuple[tuple[str, str], ...]], list[int]] = {}
        for number, each in enumerate(self.all):
            label_sets.setdefault((each.shape.namespace, each.shape.labels), []).append(number)
        self.index = LabelIndex(list(label_sets))
        self.with_label_set = list(label_sets.values())
