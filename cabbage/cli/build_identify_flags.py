"""The flags of `build identify`."""

from argparse import ArgumentParser, _SubParsersAction


def add_identify(builders: "_SubParsersAction[ArgumentParser]") -> None:
    identify = builders.add_parser(
        "identify",
        help="questions on species, damage, weeds and growth stages, from labelled photos",
        description="Make identification questions from labelled photos.",
        allow_abbrev=False,
    )
    identify.set_defaults(handler=("build_identify", "build"))
    add = identify.add_argument
    add("labels", metavar="LABELS", help="a table of photos, its folder, or a folder of class-named folders")
    add("-o", "--output", metavar="OUT", help="a folder, or one .jsonl file (NAME-identify)")
    add(
        "--taxonomy", metavar="FILE", help="a table of species and their ranks, for five levels of difficulty"
    )
    add("--species-map", metavar="FILE", help="labels and their species: a table, or a TOML or JSON object")
    add("--map", action="append", metavar="FIELD=COLUMN", help="what a column holds; may be repeated")
    add("--sheet", metavar="NAME", help="the worksheet of LABELS to read")
    add("--encoding", metavar="NAME", help="of LABELS, where it is unclear")
    add("--options", type=int, default=4, metavar="N", help="in each multiple-choice question (4)")
    add("--seed", type=int, default=0, metavar="N", help="for the wrong options and their order (0)")
    add("--licence", metavar="TEXT", help="of the photos whose rows name none")
    add("--skip-invalid", action="store_true", help="go on without bad rows, and count them")
    add("--overwrite", action="store_true", help="replace an earlier build")
    add("--json", action="store_true", help="print JSON")
