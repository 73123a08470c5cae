"""The Hub client's failures in our own words. Its texts are never passed on: they may quote a credential."""

import errno

import httpx2
from huggingface_hub import errors

from cabbage_infra.errors import InputError, ServiceError
from cabbage_infra.urls import public
from cabbage_ingest.hub.settings import Settings

OFFLINE = "HF_HUB_OFFLINE is set"


class HubGoneError(Exception):
    """The Hub gave no usable answer, so the cache may stand in. The message is the start of a sentence."""


def explained(error: Exception, settings: Settings, name: str, revision: str) -> Exception:
    hub = public(settings.endpoint)
    if isinstance(error, errors.LocalEntryNotFoundError) and isinstance(error.__cause__, Exception):
        error = error.__cause__
    if isinstance(error, errors.HfHubHTTPError):
        return _refusal(error, hub, name, revision)
    if isinstance(error, errors.OfflineModeIsEnabled):
        return HubGoneError(OFFLINE)
    if isinstance(error, httpx2.InvalidURL):
        return InputError("HF_ENDPOINT is not a valid URL. Mend it, or unset it.")
    if isinstance(error, httpx2.TimeoutException):
        return HubGoneError(f"The Hub at {hub} did not answer in time")
    if isinstance(error, httpx2.HTTPError):
        return HubGoneError(f"The Hub at {hub} can't be reached")
    if isinstance(error, OSError) and error.errno:
        fix = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Make it writable"
        return ServiceError(
            f"Can't store {name} in {settings.cache} ({error.strerror}). "
            f"{fix}, or set HF_HUB_CACHE to another folder."
        )
    return HubGoneError(f"The server at {hub} does not answer as the Hub does (check HF_ENDPOINT)")


def _refusal(error: errors.HfHubHTTPError, hub: str, name: str, revision: str) -> Exception:
    status, reason = error.response.status_code, error.response.headers.get("X-Error-Message", "")
    if isinstance(error, errors.GatedRepoError):
        return InputError(
            f"{name} is gated. Accept its terms at {hub}/datasets/{name}, "
            "and set HF_TOKEN to a token of that account."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return InputError(f"{name} has no revision {revision}. Name one of its branches, tags or commits.")
    if isinstance(error, errors.DisabledRepoError):
        return InputError(f"The Hub has disabled {name}. Use a local copy.")
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return ServiceError(f"The Hub at {hub} lists a file of {name} that it doesn't have. Try again later.")
    # To keep private names secret, the Hub answers a stranger with 401 whether or not the name exists.
    if status == 404 or (status == 401 and not reason.startswith("Invalid credentials")):
        return InputError(
            f"The Hub at {hub} has no data set {name}. Check the name; if it is private, set HF_TOKEN."
        )
    if status == 401 or (status == 403 and reason):
        return InputError(
            f"The Hub at {hub} refused the token for {name}. "
            "Set HF_TOKEN to one that may read it, or run `hf auth login`."
        )
    # A bare 403 is a firewall's.
    return HubGoneError(f"The Hub at {hub} answered with HTTP {status}")
