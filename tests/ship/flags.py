"""Writes the tables of docs/configuration.md from the commands' own definitions."""

import click

from pipeline.cli.main import main
from tests.ship.running import ROOT

PAGE = ROOT / "docs/configuration.md"
MARK = "<!-- The rest is written by `python -m tests.ship.flags`. -->\n"


def options(command=main, path=()):
    """Each command's name with each of its options."""
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from options(command.get_command(context, name), (*path, name))
    else:
        yield from ((" ".join(path), each) for each in command.params if isinstance(each, click.Option))


def updated_page():
    """One table for each set of commands that share flags."""
    commands_by_row, rows_by_commands = {}, {}
    for path, option in options():
        commands_by_row.setdefault(_row(option), []).append(f"`{path}`")
    for row, commands in commands_by_row.items():
        rows_by_commands.setdefault(", ".join(commands), []).append(row)
    head = "| Flag | Variable | Default | Meaning |\n|---|---|---|---|\n"
    tables = [f"\n### {commands}\n\n{head}{''.join(rows)}" for commands, rows in rows_by_commands.items()]
    return PAGE.read_text().partition(MARK)[0] + MARK + "".join(tables)


def _row(option):
    meaning, _, default = (option.help or "").removesuffix("]").partition("  [default: ")
    if isinstance(option.show_default, str):
        default = option.show_default
    elif isinstance(option.default, str | int | float) and option.default != "" and not option.is_flag:
        default = f"`{option.default}`"
    if isinstance(option.type, click.Choice):
        meaning += f" One of {', '.join(f'`{choice}`' for choice in option.type.choices)}."
    flags = ", ".join(f"`{flag}`" for flag in (*option.opts, *option.secondary_opts))
    return f"| {flags} | `{option.envvar}` | {default} | {meaning.strip()} |\n"


if __name__ == "__main__":
    PAGE.write_text(updated_page())
