"""A small cluster under faults, all drawn from one seed."""

from random import Random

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


def check(simulation: Simulation, seed: int) -> None:
    """Run through the faults and on until every timer of Stowage's has run out. Raises SeedError."""
    quiet = simulation.checker.settings.rest + 20 * MINUTE
    try:
        simulation.run(quiet, step=SECOND // 2)
        if simulation.api.breaker_trips:  # as an operator would, once the faults are over
            trips = len(simulation.api.breaker_trips)
            simulation.resume()
            simulation.run(quiet, step=SECOND // 2)
            simulation.checker.require(len(simulation.api.breaker_trips) == trips, 12, "it paused itself with no fault")
        simulation.audit()
    except Exception as error:
        raise SeedError(seed, error) from error
