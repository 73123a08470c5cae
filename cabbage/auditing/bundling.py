"""Writing a run into one file."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cabbage import operations
from cabbage.auditing.layout import LONGEST_LINE, write_bundle
from cabbage.installation import Installation
from cabbage_infra.audit.links import Links
from cabbage_infra.audit.members import BUCKET_OF, Member, Members, spooled
from cabbage_infra.audit.verbatim import stored_plan
from cabbage_infra.blobs import BlobStore, open_blobs
from cabbage_infra.blobs.interface import digest_of
from cabbage_infra.errors import InputError
from cabbage_infra.files import replacing

_LARGEST_BLOB = LONGEST_LINE // 4 * 3 - 1000


@dataclass(frozen=True)
class Bundled:
    run: str
    digest: str
    is_complete: bool
    seal: str | None
    late_notes: int
    lost_blobs: int


def bundle(run: str, target: Path, env: Mapping[str, str]) -> Bundled:
    if target.exists() and not target.is_file():
        raise InputError(f"{target} is not a file. Name one with -o.")

    async def gather(site: Installation) -> tuple[Links, str]:
        found = (await site.find(run)).run
        links = Links(site.bus, found, await stored_plan(site.bus, found), members)
        await links.add_all()
        return links, site.addresses.blobs_url

    def blob_of(member: Member) -> bytes:
        word = member.name.partition(" ")[0]
        data = stores[word].get(member.sha256) if word in stores else b""
        if len(data) > _LARGEST_BLOB:
            raise InputError(f"The run's {member.name} is larger than the 48 MiB that a bundle allows.")
        return data

    with spooled(keeps_bodies=True) as members:
        links, blobs_url = operations.inspect(env, gather)
        stores = {word: open_blobs(blobs_url, bucket) for word, bucket in BUCKET_OF.items()}
        seal = links.end.seal if links.end else None
        lost = _add_blobs(members, stores, may_lack=seal is None)
        late = members.trim_to(seal) if seal else None
        try:
            with replacing(target.resolve(), mode=0o666) as file:
                header = write_bundle(file, links.run, members, blob_of, sealed=seal is not None)
        except OSError as error:
            raise InputError(f"Can't write {target}: {error.strerror}.") from error
    return Bundled(links.run, header.digest, links.end is not None, seal, late or 0, lost)


def _add_blobs(members: Members, stores: Mapping[str, BlobStore], *, may_lack: bool) -> int:
    """A lost image must not keep paid replies from being backed up, but a seal vouches for every one."""
    lost = 0
    for word, store in stores.items():
        for name in members.lacking(word):
            digest = name.partition(" ")[2]
            if may_lack and not store.has(digest):
                lost += members.add(f"lost {name}", digest_of(b""))
            else:
                members.add(name, digest)
    return lost
