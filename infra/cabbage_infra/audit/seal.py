"""Sealing a run as it is completed."""

import json

from cabbage_contracts.codec import encode
from cabbage_contracts.events import AttemptEnded
from cabbage_infra.audit.links import Links
from cabbage_infra.audit.members import BLANK_SEAL, BUCKET_OF, spooled
from cabbage_infra.audit.verbatim import stored_plan
from cabbage_infra.bus.client import Bus


async def sealed(bus: Bus, end: AttemptEnded) -> AttemptEnded:
    """The end that is about to complete a run, with its seal. No blob is read, since its name is its hash."""
    with spooled() as members:
        blank = end.model_copy(update={"seal": BLANK_SEAL})
        members.add_event(f"end {end.attempt.number}", json.loads(encode(blank)))
        await Links(bus, end.run, await stored_plan(bus, end.run), members, end).add_all()
        for word in BUCKET_OF:
            for name in members.lacking(word):
                members.add(name, name.partition(" ")[2])
        return end.model_copy(update={"seal": members.digest()})
