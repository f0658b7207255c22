"""A small cluster under faults, all drawn from one seed."""

from random import Random

from pipeline.cluster.ledger import RETRY_AFTER
from pipeline.model.base import MINUTE, SECOND, StowageError
from pipeline.model.control import Settings
from pipeline.simulation.faults import Faults
from pipeline.simulation.generator import generate
from pipeline.simulation.manifests import NOW
from pipeline.simulation.run import Simulation


class SeedError(StowageError):
    def __init__(self, seed: int, cause: Exception) -> None:
        what = cause if isinstance(cause, StowageError) else repr(cause)
        super().__init__(f"seed {seed}: {what} (again: python -m benchmarks.seeds --first {seed} --count 1 --trace)")


def simulation_of(seed: int) -> Simulation:
    random = Random(seed)
    objects = generate("mixed", random.randint(3, 6), seed).objects()
    settings = Settings(
        mode="observe" if random.random() < 0.04 else "act", shards=random.choice([1, 2]), rest=5 * MINUTE
    )
    # Rounds take most of a run's time, so most seeds have few.
    (interval,) = random.choices([0, 10 * SECOND, 30 * SECOND], [1, 4, 15])
    return Simulation(objects, NOW, settings, seed, Faults.draw(random), random.choice([1, 2, 3]), interval)


def _run_to_rest(simulation: Simulation) -> None:
    """Setbacks lengthen Stowage's waits, so the quiet must outlast the longest of those too."""
    rest = simulation.checker.settings.rest
    quiet = rest + 20 * MINUTE
    simulation.run(quiet, step=SECOND // 2)
    while True:
        ledger = simulation.stowage.state.ledger
        longest = max((ledger.wait_of(key, max(rest, RETRY_AFTER)) for key in ledger.setbacks), default=rest)
        if quiet >= longest + 20 * MINUTE:
            return
        simulation.run(quiet := longest + 20 * MINUTE, step=SECOND // 2)


def check(simulation: Simulation, seed: int) -> None:
    """Run through the faults and on until every timer of Stowage's has run out. Raises SeedError."""
    try:
        _run_to_rest(simulation)
        if simulation.api.breaker_trips:  # as an operator would, once the faults are over
            trips = len(simulation.api.breaker_trips)
            simulation.resume()
            _run_to_rest(simulation)
            simulation.checker.require(len(simulation.api.breaker_trips) == trips, 12, "it paused itself with no fault")
        simulation.audit()
    except Exception as error:
        raise SeedError(seed, error) from error
