"""Write a generated cluster and its catalog to a folder."""

from pathlib import Path

import click

from pipeline.simulation.generator import PROFILES, generate


@click.command(help=__doc__)
@click.argument("profile", type=click.Choice(list(PROFILES)))
@click.argument("nodes", type=click.IntRange(1))
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--seed", default=1)
def main(profile: str, nodes: int, folder: Path, seed: int) -> None:
    generate(profile, nodes, seed).write(folder)


if __name__ == "__main__":
    main()
