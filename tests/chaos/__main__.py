import json
import shutil
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

import click

from tests.chaos import memory
from tests.chaos.breakages import BREAKAGES, run_broken
from tests.chaos.faults import FAULTS
from tests.chaos.rig import SERVERS, Rig
from tests.chaos.run import Run

_SHOWN_PER_KIND = 10


def _say(line):
    click.echo(line, err=True)


def _make_folder(_context, _parameter, folder):
    folder = Path(folder or tempfile.mkdtemp(prefix="chaos-")).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise click.BadParameter("it is not empty")
    return folder


folder_option = click.option(
    "--folder", callback=_make_folder, help="An empty one, for logs and data. Removed unless a check fails."
)
seed_option = click.option("--seed", default=1, help="Fixes the jobs and the faults, but not their timing.")
json_option = click.option("--json", "as_json", is_flag=True)


def _report(figures, violations, folder, as_json):
    kinds, shown = Counter(), []
    for kind, text in violations:
        kinds[kind] += 1
        if kinds[kind] <= _SHOWN_PER_KIND:
            shown.append(f"{kind}: {text}")
    figures |= {"violations": dict(kinds)}
    if as_json:
        click.echo(json.dumps(figures))
    else:
        for name, value in figures.items():
            parts = (
                ", ".join(f"{k} {v}" for k, v in value.items()) if isinstance(value, dict) else f"{value:,}"
            )
            click.echo(f"{name}: {parts or 'none'}")
    if violations:
        _say("\n".join([*shown, f"The logs and the journal are in {folder}."]))
        sys.exit(1)
    shutil.rmtree(folder)


@click.group(context_settings={"show_default": True})
def chaos():
    """Runs 3 replicas and 4 workers as real processes. The exit status is 1 if a check fails."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@chaos.command()
@click.option(
    "--server", type=click.Choice(list(SERVERS)), default="durable", help="The last two lose writes."
)
@click.option("--jobs", type=click.IntRange(1), default=5000, help="At least this many.")
@click.option("--faults", "fault_count", type=click.IntRange(1), default=25, help="At least this many.")
@click.option(
    "--pause", type=click.FloatRange(0), default=1.5, help="Mean seconds from one fault to the next."
)
@click.option(
    "--only", type=click.Choice(list(FAULTS)), multiple=True, metavar="FAULT", help=", ".join(FAULTS)
)
@click.option("--heavy", type=click.FloatRange(0, 1), default=0.03, help="The share of batches of long jobs.")
@seed_option
@folder_option
@json_option
def faults(server, jobs, fault_count, pause, only, heavy, seed, folder, as_json):
    """Run mixed jobs under faults, and compare the jobs' own records with Redis."""
    if unfit := [name for name in only if server not in FAULTS[name].servers]:
        raise click.UsageError(f"{unfit[0]} needs --server {' or '.join(FAULTS[unfit[0]].servers)}")
    with Rig(folder, server) as rig:
        rig.start()
        run = Run(rig, seed, jobs, fault_count, pause, heavy, only, _say)
        figures = run.go()
    _report(figures, run.violations, folder, as_json)


@chaos.command("break")
@click.argument("part", type=click.Choice(list(BREAKAGES)))
@seed_option
@folder_option
def break_on_purpose(part, seed, folder):
    """Break the fence or the ledger in a copy of the code. Passes if the checker catches that."""
    # Whether a fault brings the breakage out depends on timing, so a miss gets two more runs.
    for own_seed in map(str, range(seed, seed + 3)):
        arguments = ["--seed", own_seed, "--jobs", "1400", "--faults", "10", "--pause", "4", "--heavy", "1"]
        output = run_broken(part, folder / own_seed, arguments)
        found = json.loads(output)["violations"] if output else {}
        if BREAKAGES[part].violation in found:
            break
    else:
        raise click.ClickException(f"the checker missed the broken {part}; see {folder}")
    click.echo(f"The checker caught the broken {part}: {found}")
    shutil.rmtree(folder)


@chaos.command("memory")
@click.option("--jobs", type=click.IntRange(10_000), default=1_000_000)
@folder_option
@json_option
def flat_memory(jobs, folder, as_json):
    """Run brief jobs with no fault, and check that neither a process nor Redis grows."""
    _report(*memory.run(folder, jobs, _say), folder, as_json)


chaos(prog_name="scripts/chaos")
