"""Tells from the prompt tokens that a server reports whether its model read the whole prompt.

We don't have the model's tokenizer, so each bound here is one that no tokenizer falls below.
"""

import io
import re
import zlib

from cabbage_contracts.values.calls import Prompt, Reply
from cabbage_infra.llm.interface import AttemptError, ModelRequest
from cabbage_infra.llm.providers.targets import Target

# Tokenizers split text into such pieces first, and no token spans two: a word with the mark before it,
# up to three digits, or a run of marks. Any character outside ASCII may be part of a word.
_PIECE = re.compile(r"[!-/:-@\[-`{-~]?[^\s!-@\[-`{-~]+|[0-9]{1,3}|[!-/:-@\[-`{-~]+")
_TOKENS_PER_PIECE = 0.8
_LONGEST_WORD = 64
# For scripts without spaces. A token holds about two bytes of compressed text, in any script.
_COMPRESSED_BYTES_PER_TOKEN = 4
# The start of a text hardly compresses, since the compressor knows no language.
_COMPRESSOR_WARM_UP = 100
# No bound is set above this share of the characters, so most replies are cleared by the length alone.
_CHARACTERS_PER_TOKEN = 5
# The thriftiest vision models give a photo 64 tokens, or one for each 32 by 32 pixels.
_PHOTO_TOKENS = 60
_PIXELS_PER_TOKEN = 2500
_CHECK_OFF = "If the server only counts wrongly, set prompt_count = false under the model's supports."
# The context that Ollama has by default, on all but the largest GPUs.
OLLAMAS_CONTEXT = 4096
_LIKELY_BYTES_PER_TOKEN, _LIKELY_PHOTO_TOKENS = 3, 1200


def unread(request: ModelRequest, counted: int, *, counts_vary: bool = False) -> str | None:
    """Return a sentence on what the model can't have read, or None if the count may cover the prompt.

    A stand-in server reports one small, round count whatever the prompt. So a round count that is too small
    for a full context is believed only if `counts_vary` says that this server's counts follow its prompts.
    """
    fills_a_context = counted >= 1024 or abs(counted - 512) <= 4
    if not (fills_a_context or counts_vary or (counted % 10 and counted.bit_count() > 1)):
        return None
    photos = [digest for message in request.prompt.messages for digest in message.images]
    length = _length(request)
    if counted >= length / _CHARACTERS_PER_TOKEN + len(photos) * _PHOTO_TOKENS:
        return None
    if not (fills_a_context or (photos and _fits_the_text(counted, length))):
        return None

    for_text = fewest_tokens("\n".join(message.text for message in request.prompt.messages))
    if fills_a_context and counted < for_text:
        return (
            f"The server truncated the prompt: it read {counted:,} tokens of {length:,} characters. "
            f"Give the server a larger context, or shorten the prompt. {_CHECK_OFF}"
        )
    for_photos = sum(_fewest_photo_tokens(request.images[digest]) for digest in photos)
    if for_photos and counted < for_text + for_photos:
        return (
            f"The server dropped a photo: it read {counted:,} tokens, too few for the text and the photos. "
            f"Use a vision model, with a context that holds them all. {_CHECK_OFF}"
        )
    return None


def fewest_tokens(text: str) -> int:
    """Return a count of tokens that any tokenizer needs for this text, at least."""
    by_pieces = sum(_fewest_in_piece(piece[0]) for piece in _PIECE.finditer(text))
    compressed = len(zlib.compress(text.encode(errors="replace")))
    by_content = (compressed - _COMPRESSOR_WARM_UP) / _COMPRESSED_BYTES_PER_TOKEN
    return int(min(max(by_pieces, by_content), len(text) / _CHARACTERS_PER_TOKEN))


def likely_tokens(prompt: Prompt) -> int:
    """Guess a prompt's tokens. Unlike the bounds, it errs towards too many."""
    text = sum(len(message.text.encode(errors="replace")) for message in prompt.messages)
    photos = sum(len(message.images) for message in prompt.messages)
    return text // _LIKELY_BYTES_PER_TOKEN + _LIKELY_PHOTO_TOKENS * photos


def _fewest_in_piece(piece: str) -> float:
    if len(piece) <= _LONGEST_WORD:
        return _TOKENS_PER_PIECE
    # Even where they repeat, a token holds few letters. It may hold a long row of marks.
    letters_per_token = 16 if piece.isascii() else 10
    return sum(map(str.isalpha, piece)) / letters_per_token


def _fewest_photo_tokens(photo: bytes) -> int:
    # Imported here, since a text run never needs it.
    from PIL import Image

    try:
        with Image.open(io.BytesIO(photo)) as image:
            return min(image.width * image.height // _PIXELS_PER_TOKEN, _PHOTO_TOKENS)
    except (OSError, Image.DecompressionBombError):
        return 0


def _length(request: ModelRequest) -> int:
    return sum(len(message.text) for message in request.prompt.messages)


def _fits_the_text(counted: int, length: int) -> bool:
    return length / 6 <= counted <= 2 * length


class PromptCheck:
    """Checks one server's replies, and remembers whether its counts follow its prompts."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._is_on = target.support.prompt_count
        self._fitting_counts: set[int] = set()
        self._passed_in_doubt = False

    def verify(self, request: ModelRequest, reply: Reply) -> None:
        """Raise `AttemptError` if the reply was written without a part of the prompt."""
        usage = reply.usage
        if self._is_on and self._target.relays_ollama:
            self._verify_fit(request, reply)
        if not (self._is_on and usage.input_tokens):
            return
        if len(self._fitting_counts) < 2 and _fits_the_text(usage.input_tokens, _length(request)):
            self._fitting_counts.add(usage.input_tokens)
        # A server may count cached tokens apart, and give no sign of it.
        counted = usage.input_tokens + (usage.cached_tokens or 0) + (usage.cache_write_tokens or 0)
        counts_vary = len(self._fitting_counts) > 1
        if sentence := unread(request, counted, counts_vary=counts_vary):
            if self._passed_in_doubt:
                sentence += " Its first replies were as short of tokens, so add --fresh once it is mended."
            raise AttemptError(sentence, status=200, cause="truncated", reply=reply)
        if not (counts_vary or self._passed_in_doubt) and unread(request, counted, counts_vary=True):
            self._passed_in_doubt = True

    def _verify_fit(self, request: ModelRequest, reply: Reply) -> None:
        """Ollama counts only what it has kept, so a reply stands only if nothing had to be dropped."""
        read = max(likely_tokens(request.prompt), reply.usage.input_tokens or 0)
        if read + (reply.usage.output_tokens or 0) >= OLLAMAS_CONTEXT:
            sentence = (
                f"The prompt and its reply may not fit in Ollama's usual context of {OLLAMAS_CONTEXT:,} "
                f"tokens. Set {self._target.url_setting} to Ollama's own address, or let the gateway pass "
                "/api on. If its context is larger, set prompt_count = false under the model's supports."
            )
            raise AttemptError(sentence, status=200, cause="truncated", reply=reply)
