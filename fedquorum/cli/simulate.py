"""`fedquorum simulate`."""

from argparse import ArgumentParser, Namespace

from fedquorum.cli.run import add_run_arguments, config_and_folder
from fedquorum.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="train on this Dask cluster, not the local cores"
    )


def run(arguments: Namespace) -> int:
    config, path = config_and_folder(arguments)
    if config.faults:
        raise InputError(
            "faults happen to processes and consensus; stage them with `fedquorum run`"
        )

    from fedquorum.deploy.progress import Progress
    from fedquorum.sim.simulation import run_simulated
    from fedquorum.sim.workers import Workers

    workers = Workers(scheduler=arguments.scheduler) if arguments.scheduler else None
    with Progress() as progress:
        run_simulated(config, path, progress, arguments.resume, workers)
    return 0
