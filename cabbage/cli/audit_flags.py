"""The flags of `audit`."""

from argparse import ArgumentParser

from cabbage.cli.replay_flags import add_trace


def add_audit(audit: ArgumentParser) -> None:
    actions = audit.add_subparsers(metavar="ACTION", title="actions", required=True)
    add_trace(actions)

    def action(name: str, handler: str, summary: str) -> ArgumentParser:
        added = actions.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
        )
        added.set_defaults(handler=("auditing", handler))
        return added

    bundle = action("bundle", "bundle", "write a run, with all that it rests on, into one file")
    bundle.add_argument("run", metavar="RUN", help="a run's id, the start of it, or `latest`")
    bundle.add_argument("-o", "--output", required=True, metavar="FILE", help="the file to write")

    verify = action("verify", "verify", "check a bundle's hashes and recompute its scores; needs no server")
    imported = action("import", "import_bundle", "verify a bundle, and add its run to this home")
    for reading in (verify, imported):
        reading.add_argument("file", metavar="FILE", help="a bundle")
        reading.add_argument(
            "--digest", metavar="D", help="the seal that it must have, from a source you trust"
        )
    for printing in (bundle, verify, imported):
        printing.add_argument("--json", action="store_true", help="print JSON")
