"""A plan as Markdown, short enough for a comment on a pull request."""

import re

from pipeline.model.plan import Changes, Plan
from pipeline.report.outline import ROWS, Section, outline_of
from pipeline.report.text import printable

# All that can start markup, a link, a formula or a mention inside a line.
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$@#!]|:(?=//)|(?<=www)\.")


def plan_markdown(plan: Plan, changes: Changes | None = None, rows: int = ROWS) -> str:
    outline = outline_of(plan, changes)
    blocks = [f"## {_plain(outline.headline)}"]
    if outline.pools.rows:
        blocks.append(_table(outline.pools, outline.pools.rows))
    blocks.append(_plain(" ".join(outline.summary)))
    if outline.notes:
        blocks += ["### Notes", "\n".join(f"- {_plain(note)}" for note in outline.notes)]
    for section in outline.sections:
        shown, rest = section.first(rows)
        blocks += [f"### {section.title}", _table(section, shown), rest and f"... {rest}.", section.caption]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _plain(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def _table(section: Section, rows: list[tuple[str, ...]]) -> str:
    rule = ["--:" if index in section.figures else "---" for index in range(len(section.columns))]
    lines = [list(section.columns), rule, *([_plain(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
