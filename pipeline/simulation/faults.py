"""What goes wrong in a run, and when."""

from collections import Counter
from collections.abc import Callable, Mapping
from random import Random

from pipeline.model.base import SECOND, Millis

# Faults that strike an operation, and the highest chance of each.
CHANCES = {
    "duplicate-delivery": 0.3,
    "lost-shard": 0.3,
    "lost-append": 0.1,
    "torn-barrier": 0.15,
    "slow-call": 0.3,
    "failed-call": 0.1,
    "lost-answer": 0.15,
    "no-capacity": 0.4,
    "failed-launch": 0.3,
    "never-joins": 0.3,
    "joins-smaller": 0.5,
    "slow-pod": 0.3,
}
# Faults that strike at a moment of their own.
INCIDENTS = (
    "delayed-partition", "relist", "lost-records", "watcher-stall", "watcher-crash", "processor-crash", "arbiter-crash",
    "stale-arbiter", "actuator-crash", "spot-reclaim", "scale", "pin", "pause",
)  # fmt: skip


class Faults:
    def __init__(
        self,
        random: Random | None = None,
        chances: Mapping[str, float] | None = None,
        incidents: tuple[tuple[Millis, str], ...] = (),
        duration: Millis = 0,
    ) -> None:
        self.random, self.chances = random or Random(0), dict(chances or {})
        self.incidents = incidents  # each with its time from the start
        self.duration = duration
        self.struck: Counter[str] = Counter()
        self.report: Callable[[str], object] = lambda name: None

    @classmethod
    def draw(cls, random: Random) -> "Faults":
        """Each run has only some kinds of fault, so that the harsh ones do not always hide the subtle ones."""
        duration = random.choice([30, 60, 120]) * SECOND
        chances = {name: random.uniform(0.3, 1) * most for name, most in CHANCES.items() if random.random() < 0.35}
        kinds = random.sample(INCIDENTS, random.randint(1, 6))
        times = sorted(int(duration * random.random() ** 2) for _ in range(random.randint(1, 8)))
        return cls(random, chances, tuple((time, random.choice(kinds)) for time in times), duration)

    def strikes(self, name: str) -> bool:
        strikes = name in self.chances and self.random.random() < self.chances[name]
        if strikes:
            self.note(name)
        return strikes

    def note(self, name: str) -> None:
        self.struck[name] += 1
        self.report(name)

    def stop(self) -> None:
        self.chances.clear()
