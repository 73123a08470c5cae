"""Bytes stored under their SHA-256, in a folder or in an S3 bucket."""

from cabbage_infra.blobs.copying import copy_missing
from cabbage_infra.blobs.interface import BUCKETS, BlobStore, DamagedBlobError, MissingBlobError
from cabbage_infra.blobs.opening import open_blobs

__all__ = ["BUCKETS", "BlobStore", "DamagedBlobError", "MissingBlobError", "copy_missing", "open_blobs"]
