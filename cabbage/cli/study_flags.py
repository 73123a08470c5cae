"""The flags of `study`."""

from argparse import ArgumentParser

from cabbage.cli.calibrate_flags import add_calibrate


def add_studies(study: ArgumentParser) -> None:
    studies = study.add_subparsers(metavar="STUDY", title="studies", required=True)

    def command(name: str, module: str, summary: str) -> ArgumentParser:
        added = studies.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
        )
        added.set_defaults(handler=(module, name.replace("-", "_")))
        added.add_argument("run", metavar="RUN", help="a run's id, the start of it, or `latest`")
        return added

    add_calibrate(
        command("calibrate", "calibrating", "have people rate answers, and compare the judges with them")
    )
