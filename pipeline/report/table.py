"""A plan for the terminal."""

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from pipeline.model.plan import Changes, Plan
from pipeline.report.outline import ROWS, Section, outline_of
from pipeline.report.text import printable

PIPED_WIDTH = 140


def print_plan(plan: Plan, console: Console | None = None, changes: Changes | None = None, rows: int = ROWS) -> None:
    if console is None:
        console = Console()
        if not console.is_terminal:
            console.width = PIPED_WIDTH
    outline = outline_of(plan, changes)
    console.print(Text(outline.headline, "bold red" if changes and changes.unplaced else "bold"))
    if outline.pools.rows:
        console.print("", _table(outline.pools, outline.pools.rows))
    console.print()
    for line in outline.summary:
        console.print(Text(line))
    if outline.notes:
        console.print(Text("\nNotes", "bold"))
        notes = Table.grid(Column(), Column(overflow="fold"), padding=(0, 1))
        for note in outline.notes:
            notes.add_row("-", Text(printable(note)))
        console.print(notes)
    for section in outline.sections:
        shown, rest = section.first(rows)
        console.print(Text(f"\n{section.title}", "bold"), _table(section, shown))
        if footer := " ".join(filter(None, [rest and f"... {rest} (--rows 0 shows all).", section.caption])):
            console.print(Text(footer, "dim"))


def _table(section: Section, rows: list[tuple[str, ...]]) -> Table:
    columns = [
        Column(name, justify="right", no_wrap=True) if index in section.figures else Column(name, overflow="fold")
        for index, name in enumerate(section.columns)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table
