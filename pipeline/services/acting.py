"""Wires the actuator to a real cluster."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from pipeline.actuator.announcer import Announcer
from pipeline.actuator.live import LiveCluster
from pipeline.actuator.machine import Actuator
from pipeline.actuator.patience import Patience
from pipeline.model.ports import Api, Provider
from pipeline.providers.karpenter import KarpenterProvider
from pipeline.providers.simulated import SimulatedProvider
from pipeline.watcher.convert import from_dict

THREADS = 32  # calls at once. None waits for a pod or a node, so this bounds the API's load and not the drains


@contextmanager
def acting(
    api: Api, provider_name: str, provider: Provider | None = None, patience: Patience | None = None
) -> Iterator[Actuator]:
    """An actuator for one term of its lease. Once the block ends, no call of its own is running or will start."""
    if provider is None and provider_name == "simulated":
        provider = simulated = SimulatedProvider(api)
        simulated.refuse_real_machines()
    announcer, stop = Announcer(api), threading.Event()
    threading.Thread(target=announcer.run, args=(stop,), name="announcer", daemon=True).start()
    executor = ThreadPoolExecutor(THREADS, thread_name_prefix="actuator")
    try:
        cluster = LiveCluster(api, from_dict, announcer.announce)
        yield Actuator(cluster, provider or KarpenterProvider(api), executor, patience)
    finally:
        stop.set()
        executor.shutdown(cancel_futures=True)
