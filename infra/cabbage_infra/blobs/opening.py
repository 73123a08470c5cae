"""From a URL to a store."""

import os
from pathlib import Path
from urllib.parse import unquote_to_bytes

from cabbage_infra.blobs.folder import FolderStore
from cabbage_infra.blobs.interface import BlobStore
from cabbage_infra.errors import InputError
from cabbage_infra.urls import public


def open_blobs(url: str, bucket: str = "images") -> BlobStore:
    """Open one bucket of the store at `url`. Nothing is created or contacted until it is used."""
    if url.startswith("file:///"):
        path = url.removeprefix("file:///" if os.name == "nt" else "file://")
        return FolderStore(Path(os.fsdecode(unquote_to_bytes(path))) / bucket)
    if url.startswith(("http://", "https://")):
        from cabbage_infra.blobs.s3 import S3Store

        return S3Store(url, bucket)
    raise InputError(
        f"Can't use {public(url)} as a blob store. CABBAGE_S3_URL must start with http://, https:// or file:///."
    )
