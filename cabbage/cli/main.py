"""Runs a command, and turns how it ended into an exit status."""

import atexit
import errno
import gc
import os
import signal
import sys
from collections.abc import Sequence

from cabbage.cli import exits
from cabbage.terminal import escape_output
from cabbage_contracts.errors import CabbageError


def main(argv: Sequence[str] | None = None) -> int:
    """Set up the process, and run the command."""
    words = sys.argv[1:] if argv is None else list(argv)
    if words[:1] == ["worker"]:
        exits.worker_signals.install()
    else:
        # A shell starts background jobs with SIGINT ignored, and they must be stoppable too.
        for stop in exits.STOP_SIGNALS:
            signal.signal(stop, signal.default_int_handler)
    escape_output()
    # At the default threshold, the collector keeps walking the hundreds of calls that are in flight.
    gc.set_threshold(50_000)
    gc.freeze()  # Which puts off its first walk over the older generations.
    # Its last walks, over all that was imported, would add a fifth to a short command.
    atexit.register(gc.freeze)
    return execute(words)


def execute(words: Sequence[str]) -> int:
    """Run a command, and return its exit status. An expected failure is printed as one message."""
    try:
        # Imported here, so that signals are handled while it loads.
        from cabbage.cli.parser import parse

        status = parse(words)() or 0
        sys.stdout.flush()
    except CabbageError as error:
        print(f"cabbage: {error}", file=sys.stderr)
        return exits.status_for(error)
    except KeyboardInterrupt:
        advice = " The same command resumes it." if _is_resumable(words) else ""
        print(f"Interrupted.{advice}", file=sys.stderr)
        return exits.INTERRUPTED
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC, errno.EDQUOT):
            raise
        # Python flushes once more at exit, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if error.errno == errno.EPIPE:
            return exits.BROKEN_PIPE
        print(f"cabbage: {error.strerror}. Free some space, and run the command again.", file=sys.stderr)
        return exits.INCOMPLETE
    return status


def _is_resumable(words: Sequence[str]) -> bool:
    match words:
        case ["study", study, *_]:
            return study != "calibrate"
        case [command, *_]:
            return command in ("demo", "run", "import-answers", "rejudge", "rescore", "ask")
    return False
