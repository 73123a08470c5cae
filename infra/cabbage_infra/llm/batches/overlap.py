"""Which runs ask the same questions, so that a batch and a direct call don't both pay for one."""

from dataclasses import dataclass, field

from cabbage_contracts.messages.events import AttemptStarted
from cabbage_contracts.rules.run_kinds import called_models
from cabbage_infra.bus.client import Bus
from cabbage_infra.bus.runs import last_life_event, planned_run, question_page, run_history
from cabbage_infra.bus.topology import is_attended


@dataclass
class Overlap:
    """What one run has in common with others."""

    bus: Bus
    run: str
    _shares: dict[str, bool] = field(default_factory=dict)

    async def shares_questions(self, other: str) -> bool:
        if other not in self._shares:
            ours = await self._questions(self.run)
            self._shares[other] = not ours.isdisjoint(await self._questions(other))
        return self._shares[other]

    async def direct_rival(self, model: str) -> str | None:
        """Return a live run that calls the model without batches, on some of the same questions."""
        for planned in await run_history(self.bus):
            if model not in called_models(planned.spec):
                continue
            _, last = await last_life_event(self.bus, planned.run)
            if (
                isinstance(last, AttemptStarted)
                and not (last.allowance and last.allowance.batch)
                and await is_attended(self.bus, last.attempt)
                and await self.shares_questions(planned.run)
            ):
                return planned.run
        return None

    async def _questions(self, run: str) -> set[int]:
        """Return a hash of each question's text and photos."""
        manifest, hashes = (await planned_run(self.bus, run)).spec.manifest, set[int]()
        for number in range(len(manifest.page_starts)):
            questions = (
                each.question for each in (await question_page(self.bus, manifest, number)).questions
            )
            hashes.update(hash((each.text, *(image.blob for image in each.images))) for each in questions)
        return hashes
