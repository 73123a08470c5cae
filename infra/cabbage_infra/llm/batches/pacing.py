"""When one model's next batch is sent and how large it is, by what the provider has turned away."""

import time
from dataclasses import dataclass

from cabbage_contracts.messages.batches import MOST_REQUESTS
from cabbage_infra.llm.interface import AttemptError
from cabbage_infra.llm.providers.errors import RETRYABLE, classify

# Gemini allows 100 for a whole project.
_MOST_OPEN = 40
_TRIES = 4


@dataclass
class SubmissionPace:
    size: int = MOST_REQUESTS
    _most_open: int = _MOST_OPEN
    _next_at: float = 0
    _failures: int = 0

    def allows(self, open_batches: int) -> bool:
        return open_batches < self._most_open and self._next_at <= time.monotonic()

    def pause(self, seconds: float) -> None:
        self._next_at = time.monotonic() + seconds

    def grow(self) -> None:
        """Note that a batch has ended, so that the provider's queue has room again."""
        self._most_open, self._failures = min(self._most_open + 1, _MOST_OPEN), 0
        self.size = min(self.size + self.size // 4 + 1, MOST_REQUESTS)

    def back_off(self, error: AttemptError, requests: int, open_batches: int) -> bool:
        """Note that a batch was turned away, and say whether another try may help."""
        cause = classify(error)
        if cause == "rate_limit" and open_batches:
            self._most_open = open_batches
        elif (cause == "rate_limit" or error.status == 413) and requests > 1:
            self.size = requests // 2
        else:
            self._failures += 1
            return cause in RETRYABLE and self._failures < _TRIES
        return True
