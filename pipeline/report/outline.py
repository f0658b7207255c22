"""What a person is shown of a plan, in words and tables. The terminal, Markdown and HTML only lay it out."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pipeline.model.base import Price
from pipeline.model.decisions import Unplaced
from pipeline.model.plan import Blocker, Changes, NodeLoad, Plan
from pipeline.model.quantity import show_monthly
from pipeline.report.figures import cost_of, estimated_share, evictions_of, pools_of
from pipeline.report.text import counted, percent, pool_name, some_of, tally

ROWS = 10


@dataclass(frozen=True)
class Section:
    title: str
    columns: tuple[str, ...]
    rows: list[tuple[str, ...]]
    figures: tuple[int, ...] = ()  # the columns that hold numbers
    caption: str = ""

    def first(self, rows: int) -> tuple[list[tuple[str, ...]], str]:
        """At most so many rows (0: all of them), and what to say of the rest."""
        shown = self.rows[: rows or None]
        return shown, f"and {len(self.rows) - len(shown):,} more" if len(shown) < len(self.rows) else ""


@dataclass(frozen=True)
class Outline:
    headline: str
    summary: list[str]
    pools: Section
    sections: list[Section]  # only those with something to show
    notes: tuple[str, ...]


def outline_of(plan: Plan, changes: Changes | None = None) -> Outline:
    headline, summary = _headline(plan), _summary(plan)
    sections = [
        _unplaced("Pods without a place", plan.unschedulable),
        _decisions(plan),
        blockers_section(plan.blockers),
        _kept(plan),
    ]
    if changes is not None:
        headline, summary = _changes_headline(changes), [*_changes_summary(changes), f"{headline}.", *summary]
        sections[:0] = [_unplaced("Pods that the change leaves without a place", changes.unplaced), _drifted(changes)]
    return Outline(headline, summary, _pools(plan), [section for section in sections if section.rows], plan.notes)


def blockers_section(blockers: Iterable[Blocker]) -> Section:
    rows: list[tuple[str, ...]] = [(show_monthly(b.held), b.name, b.reason, f"{b.nodes:,}") for b in blockers]
    caption = "The price of the unused room on the nodes that each one keeps."
    return Section("What blocks the rest", ("Held/month", "Blocker", "Reason", "Nodes"), rows, (0, 3), caption)


def _headline(plan: Plan) -> str:
    before, after = cost_of(plan.before), cost_of(plan.after)
    basis = ", at estimated prices" if max(map(estimated_share, (plan.before, plan.after))) > 0.5 else ""
    if after < before:
        return f"Could save {show_monthly(before - after)} a month ({percent(before - after, before)}){basis}"
    if after > before:
        return f"The nodes that are needed would cost {show_monthly(after - before)} a month more{basis}"
    return "No change in cost" if plan.decisions else "Nothing to save now"


def _summary(plan: Plan) -> list[str]:
    lines = [f"Read {counted(len(plan.before), 'node')} and {counted(plan.pods, 'pod')}."]
    if plan.decisions:
        rounds = len({decision.round for decision in plan.decisions})
        evictions = sum(map(evictions_of, plan.decisions))
        placed = sum(len(decision.moves) for decision in plan.decisions) - evictions
        lines.append(
            f"The plan takes {counted(rounds, 'round')} and {counted(evictions, 'eviction')}"
            + (f", and places {counted(placed, 'pending pod')}." if placed else ".")
        )
    if plan.floor:
        gap = max(0, cost_of(plan.after) - plan.floor)
        over = percent(gap, plan.floor) if gap < plan.floor else show_monthly(gap)
        lines.append(f"No packing can cost under {show_monthly(plan.floor)} a month; the plan ends {over} above that.")
    before, after = (percent(estimated_share(nodes), 1) for nodes in (plan.before, plan.after))
    if any(node.estimated for node in (*plan.before, *plan.after)):
        lines.append(f"Estimated prices make up {before} of the cost now and {after} of the cost after.")
    elif plan.before or plan.after:
        lines.append("No price is estimated.")
    return lines


def _pools(plan: Plan) -> Section:
    def row(name: str, before: Sequence[NodeLoad], after: Sequence[NodeLoad], evictions: int) -> tuple[str, ...]:
        costs = (cost_of(before) - cost_of(after), cost_of(before), cost_of(after))
        return name, *map(show_monthly, costs), f"{len(before):,} -> {len(after):,}", f"{evictions:,}"

    pools = pools_of(plan.before, plan.after, plan.decisions)
    rows = [row(pool_name(pool.pool), pool.before, pool.after, pool.evictions) for pool in pools]
    if len(pools) > 1:
        rows.append(row("All pools", plan.before, plan.after, sum(pool.evictions for pool in pools)))
    columns = ("Pool", "Saving/month", "Cost now", "Cost after", "Nodes", "Evictions")
    return Section("Pools", columns, rows, (1, 2, 3, 4, 5))


def _decisions(plan: Plan) -> Section:
    rows: list[tuple[str, ...]] = [
        (
            show_monthly(decision.saving),
            str(decision.round),
            decision.reason,
            some_of(decision.remove),
            tally(launch.choices[0].instance_type for launch in decision.launch),
            f"{len(decision.moves):,}",
        )
        for decision in sorted(plan.decisions, key=lambda decision: -abs(decision.saving))
    ]
    columns = ("Saving/month", "Round", "Reason", "Remove", "Launch", "Pods")
    return Section("Decisions, the largest first", columns, rows, (0, 1, 5))


def _kept(plan: Plan) -> Section:
    by_reason = defaultdict(list)
    for verdict in plan.kept:
        by_reason[verdict.reason].append(verdict)
    rows: list[tuple[str, ...]] = []
    for reason, verdicts in sorted(by_reason.items(), key=lambda entry: (-len(entry[1]), entry[0])):
        example = max(verdicts, key=lambda verdict: verdict.saving)
        rows.append((f"{len(verdicts):,}", reason, f"{example.node}: {example.message}"))
    caption = "`stowage explain node/NAME` gives the reason for any one node."
    return Section("Why nodes stay", ("Nodes", "Reason", "For example"), rows, (0,), caption)


def _grouped(pairs: Iterable[tuple[str, str]]) -> list[tuple[str, ...]]:
    """One row for all the names that share a message, the commonest first."""
    groups = defaultdict(list)
    for name, message in pairs:
        groups[message].append(name)
    return [(some_of(names), why) for why, names in sorted(groups.items(), key=lambda group: -len(group[1]))]


def _unplaced(title: str, pods: Iterable[Unplaced]) -> Section:
    return Section(title, ("Pods", "Why"), _grouped((unplaced.pod, unplaced.message) for unplaced in pods))


def _drifted(changes: Changes) -> Section:
    return Section("Nodes that would drift", ("Nodes", "Why"), _grouped(changes.drifted.items()))


def _changes_headline(changes: Changes) -> str:
    if changes.unplaced:
        return f"The change leaves {counted(len(changes.unplaced), 'pod')} without a place"
    return f"The change {_cost_change(changes.cost_with - changes.cost_without)}"


def _cost_change(more: Price) -> str:
    if not more:
        return "leaves the cost as it is"
    return f"{'adds' if more > 0 else 'saves'} {show_monthly(abs(more))} a month"


def _changes_summary(changes: Changes) -> list[str]:
    return [
        f"Fully planned, the cluster costs {show_monthly(changes.cost_without)} a month without the change and "
        f"{show_monthly(changes.cost_with)} with it.",
        f"{counted(len(changes.drifted), 'node')} would drift, {counted(len(changes.unplaced), 'pod')} would lose a "
        f"place and {len(changes.newly_placed):,} would gain one.",
        "The rest is the plan with the change:",
    ]
