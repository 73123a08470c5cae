"""Gives MinIO the user `runner`, who can read images and document indexes, and nothing else."""

import os
import sys

from minio import MinioAdmin
from minio.credentials import StaticProvider

from cabbage_infra.blobs import BUCKETS

READING = {
    "Effect": "Allow",
    # Without ListBucket, S3 calls a missing image forbidden.
    "Action": ["s3:GetObject", "s3:GetBucketLocation", "s3:ListBucket"],
    "Resource": [f"arn:aws:s3:::cabbage-{bucket}{inside}" for bucket in BUCKETS for inside in ("", "/*")],
}

root = StaticProvider(os.environ["MINIO_ROOT_USER"], os.environ["MINIO_ROOT_PASSWORD"])
admin = MinioAdmin(endpoint=sys.argv[1], credentials=root, secure=False)
admin.policy_add("cabbage-reader", policy={"Version": "2012-10-17", "Statement": [READING]})
admin.user_add("runner", os.environ["RUNNER_PASSWORD"])
admin.policy_set("cabbage-reader", user="runner")
