"""The calls to the Hub, each with a time limit."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2
import huggingface_hub as hf
from huggingface_hub import constants, errors
from huggingface_hub.utils import build_hf_headers, paginate  # type: ignore[attr-defined]

from cabbage_infra.errors import CabbageError, ServiceError
from cabbage_ingest.disk import require_space, shown_size
from cabbage_ingest.hub.cache import COMMIT, Listing
from cabbage_ingest.hub.failures import OFFLINE, HubGoneError, explained
from cabbage_ingest.hub.settings import Settings

_log = logging.getLogger("cabbage")

_SECONDS = 10
# The Hub may cut short a list of files as long as this.
_LONGEST_SURE_LIST = 50_000


@dataclass(frozen=True)
class Client:
    settings: Settings
    name: str
    folder: Path  # the data set's, in the cache

    def listing(self, revision: str, seconds: float) -> Listing:
        endpoint, token = self.settings.endpoint, self.settings.token
        with self._calling(revision):
            info = hf.HfApi(endpoint, token).dataset_info(self.name, revision=revision, timeout=seconds)
            if not COMMIT.fullmatch(commit := info.sha or ""):
                raise ValueError("no commit")
            names = [sibling.rfilename for sibling in info.siblings or []]
            if not 0 < len(names) < _LONGEST_SURE_LIST:
                # HfApi.list_repo_tree would wait for ever.
                url = f"{endpoint}/api/datasets/{self.name}/tree/{commit}"
                tree = paginate(url, {"recursive": True}, build_hf_headers(token=token), timeout=6 * _SECONDS)
                names = [entry["path"] for entry in tree if entry["type"] == "file"]
            return Listing.of(commit, names)

    def download(self, commit: str, file: str) -> Path:
        with self._calling(commit):
            about = self._about(commit, file)
            # A file that an earlier commit had too is only linked.
            if not (about.etag and (self.folder / "blobs" / about.etag).is_file()):
                size = "size unknown" if about.size is None else shown_size(about.size)
                require_space(self.folder, about.size or 0, f"{file} of {self.name}", "HF_HUB_CACHE")
                _log.info("Downloading %s of %s (%s).", file, self.name, size)
            try:
                return self._store(commit, file)
            except Exception as error:
                if not isinstance(explained(error, self.settings, self.name, commit), HubGoneError):
                    raise
                raise ServiceError(
                    f"The download of {file} of {self.name} broke off. Run the same command again: "
                    "finished files are kept."
                ) from None

    def _about(self, commit: str, file: str) -> hf.HfFileMetadata:
        """Asked first because the download itself would go on trying a dead Hub for minutes."""
        endpoint = self.settings.endpoint
        url = hf.hf_hub_url(self.name, file, repo_type="dataset", revision=commit, endpoint=endpoint)

        def ask(*, patiently: bool = False) -> hf.HfFileMetadata:
            return hf.get_hf_file_metadata(
                url, token=self.settings.token, timeout=_SECONDS, endpoint=endpoint, retry_on_errors=patiently
            )

        try:
            return ask()
        except (httpx2.TransportError, errors.HfHubHTTPError) as error:
            status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else 500
            if status == 429:
                _log.info("Waiting for the Hub's rate limit to pass.")
            elif status < 500:
                raise
            time.sleep(1)
            return ask(patiently=status == 429)

    def _store(self, commit: str, file: str) -> Path:
        path = hf.hf_hub_download(
            self.name,
            file,
            repo_type="dataset",
            revision=commit,
            endpoint=self.settings.endpoint,
            token=self.settings.token,
            cache_dir=self.settings.cache,
            etag_timeout=_SECONDS,
        )
        return Path(path)

    @contextmanager
    def _calling(self, revision: str) -> Iterator[None]:
        if self.settings.offline:
            raise HubGoneError(OFFLINE)
        try:
            with _library_held_in():
                yield
        except CabbageError:
            raise
        except Exception as error:  # A server that is not the Hub can make the library raise anything.
            raise explained(error, self.settings, self.name, revision) from None


@contextmanager
def _library_held_in() -> Iterator[None]:
    """Set what no argument can.

    HF_HUB_ETAG_TIMEOUT outranks the timeout that is passed; telemetry calls the default endpoint, whichever
    was named; and the library's warnings quote URLs in full.
    """
    logger = logging.getLogger("huggingface_hub")
    timeout, quiet, level = constants.HF_HUB_ETAG_TIMEOUT, constants.HF_HUB_DISABLE_TELEMETRY, logger.level
    constants.HF_HUB_ETAG_TIMEOUT, constants.HF_HUB_DISABLE_TELEMETRY = _SECONDS, True
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        constants.HF_HUB_ETAG_TIMEOUT, constants.HF_HUB_DISABLE_TELEMETRY = timeout, quiet
        logger.setLevel(level)
