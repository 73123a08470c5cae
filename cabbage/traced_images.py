"""Where a question's images are stored, and whether they still match their hashes."""

from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from cabbage_contracts.questions import Image
from cabbage_infra.blobs import open_blobs
from cabbage_infra.blobs.folder import FolderStore
from cabbage_infra.blobs.interface import DamagedBlobError, MissingBlobError, key_of
from cabbage_infra.errors import ServiceError
from cabbage_infra.urls import public
from cabbage_report.traces import TracedImage


def traced_images(blobs_url: str, images: Sequence[Image]) -> tuple[TracedImage, ...]:
    if not images:
        return ()
    blobs, traced, outage = open_blobs(blobs_url), [], None
    root = str(blobs.root) if isinstance(blobs, FolderStore) else _bucket(blobs_url)
    for image in images:
        found = TracedImage(image.name, image.original, image.blob, f"{root}/{key_of(image.blob)}", "intact")
        try:
            # A store that is away takes its time to say so.
            if outage is None:
                blobs.get(image.blob)
        except MissingBlobError:
            found = replace(found, state="missing")
        except DamagedBlobError:
            found = replace(found, state="damaged", fault="its bytes don't match its hash")
        except ServiceError as error:
            outage = str(error)
        traced.append(replace(found, state="unchecked", fault=outage) if outage else found)
    return tuple(traced)


def _bucket(url: str) -> str:
    parts = urlsplit(public(url))
    return f"{parts.scheme}://{parts.netloc}/{parts.path.strip('/') or 'cabbage'}-images"
