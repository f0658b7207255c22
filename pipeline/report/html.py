"""One self-contained page, for a plan or for a stretch of history. It has no script and loads nothing."""

from collections.abc import Sequence

import jinja2

from pipeline.model.base import HOUR
from pipeline.model.history_report import HistoryReport
from pipeline.model.plan import Changes, NodeLoad, Plan
from pipeline.model.quantity import show_duration, show_monthly
from pipeline.report import charts
from pipeline.report.figures import cost_by_round, pools_of
from pipeline.report.outline import Outline, Section, blockers_section, outline_of
from pipeline.report.text import counted, percent, pool_name, printable, show_time, some_of, tally

MOST_ROWS = 500
WEEK = 7 * 24 * HOUR


def plan_page(plan: Plan, changes: Changes | None = None) -> str:
    costs = cost_by_round(plan)
    last = max(costs)
    ticks = {number: f"round {number}" if number else "now" for number in range(0, last + 1, last // 8 + 1)}
    series = {"cost": list(costs.values()), "floor": [plan.floor] * len(costs)}
    chart = charts.cost_chart(list(costs), dict(series), last + 1, ticks)
    return _page("Stowage plan", outline_of(plan, changes), chart, plan.before, plan.after, ("Now", "After"))


def history_page(report: HistoryReport) -> str:
    chart = None
    if points := report.costs:
        start, end = points[0].time, max(report.until, points[-1].time)
        ticks = {time: show_time(time) for time in (start + (end - start) * n // 4 for n in range(4))}
        series = {name: [getattr(point, name) for point in points] for name in ("cost", "target", "floor")}
        chart = charts.cost_chart([point.time for point in points], dict(series), end, ticks)
    sides = ("At the start" if report.before else "", "Now")
    return _page("Stowage report", _history_outline(report), chart, report.before, report.after, sides)


def _page(
    title: str,
    outline: Outline,
    chart: charts.Chart | None,
    before: Sequence[NodeLoad],
    after: Sequence[NodeLoad],
    sides: tuple[str, str],
) -> str:
    pictures = {
        pool_name(pool.pool): list(zip(sides, charts.strips(pool.before, pool.after), strict=True))
        for pool in pools_of(before, after)
    }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pipeline.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    return environment.get_template("page.html").render(
        title=title, outline=outline, chart=chart, pictures=pictures, charts=charts, most_rows=MOST_ROWS
    )


def _history_outline(report: HistoryReport) -> Outline:
    cost, target = sum(pool.cost for pool in report.pools), sum(pool.target for pool in report.pools)
    if target < cost:
        headline = f"A repack could save {show_monthly(cost - target)} a month ({percent(cost - target, cost)})"
    else:
        headline = "A repack would save nothing" if report.pools else "Nothing was recorded"
    span = report.until - report.since
    summary = [
        f"From {show_time(report.since)} to {show_time(report.until)} UTC ({show_duration(span)}).",
        "Costs are monthly rates, averaged over that time.",
    ]
    if span < WEEK:
        summary.append("That is under a week, so these figures may miss the workload's weekly cycle.")
    sections = [section for section in (_past_decisions(report), blockers_section(report.blockers)) if section.rows]
    return Outline(headline, summary, _past_pools(report), sections, report.notes)


def _by_actor(counts: dict[str, int]) -> str:
    ranked = sorted(counts.items(), key=lambda entry: (-entry[1], entry[0]))
    return ", ".join(f"{count:,} by {actor}" for actor, count in ranked) or "0"


def _past_pools(report: HistoryReport) -> Section:
    rows: list[tuple[str, ...]] = [
        (
            pool_name(pool.pool),
            show_monthly(pool.cost),
            _by_actor(pool.evictions),
            _by_actor(pool.removals),
            show_monthly(pool.target),
            f"{pool.evictions_needed:,}",
            show_monthly(pool.floor),
        )
        for pool in sorted(report.pools, key=lambda pool: (pool.target - pool.cost, pool.pool))
    ]
    columns = ("Pool", "Cost/month", "Evictions", "Nodes removed", "Stowage could reach", "Evictions needed", "Floor")
    caption = "The evictions needed are those of one repack; those that happened are summed over the whole time."
    return Section("Pools", columns, rows, (1, 4, 5, 6), caption)


def _past_decisions(report: HistoryReport) -> Section:
    rows: list[tuple[str, ...]] = [
        (
            show_time(decision.time),
            decision.reason,
            decision.outcome,
            some_of(decision.remove),
            tally(decision.launch),
            f"{decision.evictions:,}",
            show_monthly(decision.saving),
            "" if decision.realised is None else show_monthly(decision.realised),
        )
        for decision in report.decisions[:MOST_ROWS]
    ]
    columns = ("Time (UTC)", "Reason", "Outcome", "Remove", "Launch", "Pods", "Saving/month", "Realised")
    caption = f"{len(rows):,} of {counted(report.decisions_total, 'decision')}; `stowage history` lists them all."
    return Section("Decisions, the newest first", columns, rows, (5, 6, 7), caption)
