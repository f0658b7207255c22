"""Strikes every fault in the middle of a repack on the real stack, and prints the seconds until work resumed.

python -m benchmarks.faults [--mode MODE] [--hold-at launching] [FAULT...]
"""

import json
import sys
import traceback

import click

from pipeline.planning.rounds import warm_up
from tests.faults.drills import FAULTS, drill
from tests.faults.repack import CATALOG
from tests.faults.site import MODES, Site, own_servers
from tests.stack import isolate


@click.command()
@click.argument("faults", nargs=-1, type=click.Choice(list(FAULTS)), metavar="[FAULT]...")
@click.option("--mode", "modes", multiple=True, type=click.Choice(MODES), default=MODES)
@click.option("--hold-at", type=click.Choice(["draining", "launching"]), default="draining")
def main(faults, modes, hold_at):
    isolate()
    warm_up()
    results = []
    for mode in modes:
        waiting = [name for name in faults or FAULTS if mode in FAULTS[name].modes]
        while waiting:
            results += drill_until_one_fails(mode, waiting, hold_at)
    print(json.dumps(results, indent=2))
    sys.exit(any("error" in result for result in results))


def drill_until_one_fails(mode, waiting, hold_at):
    """The faults follow each other on one installation, so that each also meets what the earlier ones left."""
    with own_servers(mode) as servers, Site(catalog=CATALOG, flags=["--launches-per-hour=1000"], **servers) as site:
        while waiting:
            result, exits = {"mode": mode, "fault": waiting.pop(0)}, site.exits
            try:
                result["seconds_to_resume"] = round(drill(site, result["fault"], hold_at), 1)
            except Exception as error:
                result["error"] = str(error)
                print(traceback.format_exc(), site.logs(), file=sys.stderr)
            result["processes_that_exited"] = site.exits - exits
            print(result, file=sys.stderr)
            yield result
            if "error" in result:
                return


if __name__ == "__main__":
    main()
