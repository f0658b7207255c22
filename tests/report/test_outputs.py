"""The terminal, Markdown and data forms of a plan."""

import io

from markdown_it import MarkdownIt
from msgspec.structs import replace
from rich.console import Console

from pipeline.report.document import plan_document
from pipeline.report.markdown import plan_markdown
from pipeline.report.table import print_plan
from pipeline.report.text import printable
from tests.report.samples import HOSTILE, sample_plan


def table(plan, width=120, **options):
    console = Console(file=io.StringIO(), width=width)
    print_plan(plan, console, **options)
    return console.file.getvalue()


def test_the_table_is_headed_by_each_pools_monthly_saving():
    lines = table(sample_plan(8)).splitlines()
    assert lines[0] == "Could save $584 a month (25%)"
    assert [line.split() for line in lines[4:7]] == [
        ["batch", "$292", "$1,168", "$876", "4", "->", "3", "2"],
        ["general", "$292", "$1,168", "$876", "4", "->", "3", "2"],
        ["All", "pools", "$584", "$2,336", "$1,752", "8", "->", "6", "4"],
    ]


def test_five_thousand_nodes_take_a_screen_or_so_and_no_figure_is_cut():
    shown = table(sample_plan(5000), width=80)
    assert len(shown.splitlines()) < 80
    assert "$1,460,000" in shown
    assert "and 1,240 more" in shown
    assert "\N{HORIZONTAL ELLIPSIS}" not in shown


def test_all_rows_can_be_asked_for():
    assert table(sample_plan(100), rows=0).count("Underutilized") == 25


def test_the_share_of_estimated_prices_is_by_money():
    plan = sample_plan(8)
    plan = replace(plan, before=(replace(plan.before[0], estimated=True, price=2_800_000), *plan.before[1:]))
    assert "Estimated prices make up 50% of the cost now and 0% of the cost after" in table(plan)
    assert plan_document(plan, {})["estimatedShare"] == {"before": 0.5, "after": 0}


def test_an_empty_plan_is_one_short_answer():
    assert table(replace(sample_plan(0), notes=())) == "Nothing to save now\n\nRead 0 nodes and 0 pods.\n"


def test_users_text_stays_text_in_the_terminal():
    shown = table(sample_plan(8, HOSTILE), width=1000)
    assert f"why {printable(HOSTILE)}" in shown
    assert not {"\x1b", "\u202e"} & set(shown)


def test_users_text_stays_text_in_markdown():
    def parsed(name):
        return MarkdownIt().enable(["table", "strikethrough"]).parse(plan_markdown(sample_plan(8, name)))

    tokens = parsed(HOSTILE)
    assert [token.type for token in tokens] == [token.type for token in parsed("plain")]
    inline = [child for token in tokens for child in token.children or ()]
    assert [child.content for child in inline if child.type != "text"] == ["stowage explain node/NAME"]
    assert f"why {printable(HOSTILE)}" in "".join(child.content for child in inline)
