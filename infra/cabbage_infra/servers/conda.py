"""Installs from conda-forge: `install PACKAGE PREFIX CACHE` or `clone ORIGINAL PREFIX CACHE`.

It is a program of its own so that it can be interrupted, and has its own event loop and umask.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def _install(action: str, source: str, prefix: Path, cache: Path) -> None:
    records: list[rattler.RepoDataRecord]
    if action == "clone":
        records = [rattler.PrefixRecord.from_path(path) for path in Path(source).glob("conda-meta/*.json")]
    else:
        records = await rattler.solve(
            ["conda-forge"],
            [source],
            gateway=rattler.Gateway(cache_dir=cache / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
    await rattler.install(
        records, prefix, cache_dir=cache / "packages", execute_link_scripts=False, show_progress=False
    )


def main(action: str, source: str, prefix: str, cache: str) -> int:
    try:
        asyncio.run(_install(action, source, Path(prefix), Path(cache)))
    except Exception as error:  # rattler's errors have no common base.
        print(error, file=sys.stderr, flush=True)
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))  # Without waiting for rattler's native threads.
