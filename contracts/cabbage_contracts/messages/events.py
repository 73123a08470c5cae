"""The log's events. A released version never changes, except by gaining optional fields."""

from typing import Literal

from pydantic import AwareDatetime, Field

from cabbage_contracts.messages import subjects
from cabbage_contracts.values.base import Digest, ModelName, Token, WireMessage
from cabbage_contracts.values.budget import Allowance
from cabbage_contracts.values.calls import Candidate, Discard, Failure, ModelSpec, Prompt, Reply, Role, Usage
from cabbage_contracts.values.manifests import PlannedQuestion
from cabbage_contracts.values.protocols import ANALYSIS_OPENING, Protocol
from cabbage_contracts.values.ratings import Rating
from cabbage_contracts.values.rubrics import (
    CriterionScore as CriterionScore,
    GivenVerdict,
    Method as Method,
    optional,
)
from cabbage_contracts.values.runs import Attempt, JudgeStyle, Outcome, RunSpec, Slot
from cabbage_contracts.values.teams import DocumentIndex, Passage, TeamOutcome

Unusable = Literal["refused", "cut_off", "unreadable"]
Bucket = Literal["images", "indexes"]
Purpose = Literal["analysis", "verdict"]
Values = dict[str, dict[Protocol, float]]


class Event(WireMessage):
    id: str = Field(max_length=500, description="The same fact always has the same id.")
    run: Token = Field(description="The run that caused it.")
    cause: str | None = Field(description="The id of the event that led to it.")
    at: AwareDatetime


class QuestionsIngested(Event):
    """One page of a manifest. Runs on the same questions share their pages."""

    type: Literal["questions.ingested.v1"] = "questions.ingested.v1"
    manifest: Digest
    page: int
    questions: tuple[PlannedQuestion, ...]

    def subject(self) -> str:
        return subjects.question_page(self.manifest, self.page)


class RunPlanned(Event):
    """A run's spec. It is written after the questions and images, so a run that exists has them all."""

    type: Literal["run.planned.v1"] = "run.planned.v1"
    spec: RunSpec
    parent: Token | None = Field(None, description="The run that this one rejudges or extends.")
    fresh: bool = False
    version: str = Field(description="The release of cabbage that planned it.")

    def subject(self) -> str:
        return subjects.run_spec(self.run)


class LifeEvent(Event):
    attempt: Attempt

    def subject(self) -> str:
        return subjects.run_life(self.run)


class AttemptStarted(LifeEvent):
    """A run was started or resumed."""

    type: Literal["attempt.started.v1"] = "attempt.started.v1"
    allowance: Allowance | None = None


class CancelRequested(LifeEvent):
    """Someone asked for the attempt to stop."""

    type: Literal["cancel.requested.v1"] = "cancel.requested.v1"


class AttemptEnded(LifeEvent):
    """An attempt is over. None follows one that is `complete`, unless the log loses part of the run."""

    type: Literal["attempt.ended.v1"] = "attempt.ended.v1"
    outcome: Outcome
    seal: Digest | None = Field(None, description="Of a complete run: a digest over all that it links.")


class CallRecorded(Event):
    """A paid call. Its `run` is the one that paid."""

    key: Digest
    generation: int = 0
    model: ModelSpec = Field(description="As requested; `reply.sent` has what was really sent.")
    prompt: Prompt
    reply: Reply


class AnswerGiven(CallRecorded):
    """A model's reply to a question, written once for each key."""

    type: Literal["answer.given.v1"] = "answer.given.v1"
    repeat: int
    options: tuple[str, ...] = Field((), description="In the order asked: A, B, C and so on.")
    imported_from: str | None = Field(None, description="The file and row of an answer made elsewhere.")
    marks: dict[str, float] = optional({}, "The scores that such a file gave it, by metric.")
    team: TeamOutcome | None = Field(
        None, description="If so, its steps were the calls, and it adds up their use."
    )
    verdicts: dict[ModelName, GivenVerdict] = optional({}, "Those that its file held, by judge.")

    def subject(self) -> str:
        return subjects.answer(self.key)


class TeamStep(Event):
    """A step of a team, written once for each key, so that whoever takes a question over goes on from it."""

    key: Digest
    answer_key: Digest
    team: ModelName
    step: str = Field(description="Its name, which no other step of that answer has.")

    def subject(self) -> str:
        return subjects.step(self.key)


class AgentReplied(TeamStep, CallRecorded):
    """The raw reply of one member of a team."""

    type: Literal["agent.replied.v1"] = "agent.replied.v1"
    role: str = Field(description="retriever, reflector, answerer, improver or voter.")


class ToolUsed(TeamStep):
    """What a tool found for a team, or why it failed."""

    type: Literal["tool.used.v1"] = "tool.used.v1"
    tool: str
    query: str
    passages: tuple[Passage, ...] = ()
    blocked: int = Field(
        0, ge=0, lt=2**31, description="How many more were from a blocked site, or too recent."
    )
    failure: str | None = None
    cached: bool = False
    seconds: float | None = None


class DocumentsIndexed(Event):
    """The last of these names the index that teams search."""

    type: Literal["documents.indexed.v1"] = "documents.indexed.v1"
    index: DocumentIndex

    def subject(self) -> str:
        return subjects.INDEXES.subjects[0]


class JudgeReplied(CallRecorded):
    """A readable reply from a judge, written once for each key."""

    type: Literal["judge.replied.v1"] = "judge.replied.v1"
    trial: str = Field("", description="What keeps apart calls with one prompt that must not share a reply.")
    candidates: dict[str, tuple[Candidate, ...]] = Field(
        default_factory=dict, description="By criterion, the raw alternatives at its score token."
    )
    purpose: Purpose | None = Field(None, description="A question's answers share one analysis.")

    @property
    def is_analysis(self) -> bool:
        if self.purpose:
            return self.purpose == "analysis"
        return any(message.text.startswith(ANALYSIS_OPENING) for message in self.prompt.messages[:1])

    def subject(self) -> str:
        return subjects.verdict(self.key)


class RunNote(Event):
    role: Role

    def subject(self) -> str:
        return subjects.run_log(self.role, self.run)


class ReplyDiscarded(CallRecorded, RunNote):
    """A paid call that did not become a result. It counts in the spend."""

    type: Literal["reply.discarded.v1"] = "reply.discarded.v1"
    reason: Discard


class WorkFailed(RunNote):
    """An answer or a verdict is missing after this attempt."""

    type: Literal["work.failed.v1"] = "work.failed.v1"
    attempt: Attempt
    slot: Slot
    judge: ModelName | None = None
    failure: Failure
    message: str


class ModelHalted(RunNote):
    """Every further call to a model would fail, so the attempt makes none."""

    type: Literal["model.halted.v1"] = "model.halted.v1"
    attempt: Attempt
    model: str
    failure: Failure
    message: str


class CapabilityLearnt(RunNote):
    """An endpoint refused a parameter, and calls go on without it."""

    type: Literal["capability.learnt.v1"] = "capability.learnt.v1"
    model: str
    capability: str
    message: str


class ResultsWithdrawn(RunNote):
    """The log lost replies that a run's results rested on. No result that was stored before this counts."""

    type: Literal["results.withdrawn.v1"] = "results.withdrawn.v1"

    def subject(self) -> str:
        return subjects.withdrawals(self.run)


class SlotResult(Event):
    slot: Slot

    def subject(self) -> str:
        return subjects.run_log("judge", self.run)


class AnswerScored(SlotResult):
    """Links an answer into a run, with what was read from it."""

    type: Literal["answer.scored.v2"] = "answer.scored.v2"
    answer_key: Digest
    answer: str | None = Field(description="The answer without its reasoning; for options, their text.")
    letters: str = Field("", description="The chosen letters, as the options were shown.")
    unusable: Unusable | None = None
    free_text: bool = Field(False, description="Whether the answer had to be read from a reply without JSON.")
    values: Values = Field(description="By metric, then by protocol. Empty where only a judge scores.")
    also_judged: bool = optional(False, "Whether it takes a judge although it has values.")

    @property
    def takes_a_judge(self) -> bool:
        return self.also_judged or not self.values

    def scores(self, protocol: Protocol) -> dict[str, float]:
        return {metric: each.get(protocol, 0) for metric, each in self.values.items()}


class AnswerJudged(SlotResult):
    """One judge's verdict on one answer: for each criterion, the probability of each level."""

    type: Literal["answer.judged.v1"] = "answer.judged.v1"
    judge: ModelName
    style: JudgeStyle
    rubric: str
    scores: tuple[CriterionScore, ...] = Field(min_length=1)
    analysis: str | None = None
    review: str | None = None
    reply_keys: tuple[Digest, ...] = Field(description="The judge's replies that it rests on.")


class RatingsGiven(Event):
    """One page of a batch of people's ratings. They count for every run that has the same answers."""

    type: Literal["ratings.given.v1"] = "ratings.given.v1"
    batch: Digest
    revision: int = Field(ge=1, lt=2**31, description="Of a rater's ratings of an item, the highest counts.")
    total: int = Field(ge=1, lt=2**31, description="The batch counts once it has this many ratings.")
    ratings: tuple[Rating, ...] = Field(min_length=1)

    def subject(self) -> str:
        return subjects.ratings(self.run)


class ListingChanged(Event):
    """How a run is listed. Of a run that stopped early, `run` is the one that asked the questions."""

    def subject(self) -> str:
        return subjects.LISTING


class RunNamed(ListingChanged):
    """A run was given a name, which any other run that had it loses. An empty one takes its name away."""

    type: Literal["run.named.v1"] = "run.named.v1"
    name: str = Field(max_length=200)


class RunDeleted(ListingChanged):
    """A run was taken off every list and board. Its events stay, and its answers are reused."""

    type: Literal["run.deleted.v1"] = "run.deleted.v1"


class RunRestored(ListingChanged):
    """A deleted run was made or imported again, and is listed again."""

    type: Literal["run.restored.v1"] = "run.restored.v1"


class PurgeEvent(Event):
    runs: tuple[Token, ...] = Field(description="The runs and cases whose words and photos are erased.")

    def subject(self) -> str:
        return subjects.PURGES


class PurgeBegun(PurgeEvent):
    """A user asked for runs to be erased. It is under way until a `purge.finished` follows."""

    type: Literal["purge.begun.v1"] = "purge.begun.v1"
    request: Digest = Field(description="Of the command's arguments, to know the command when it is rerun.")
    erased: dict[str, int] = Field(description="How many questions, answers, photos and so on are erased.")
    paid: dict[ModelName, Usage] = Field(description="By model, the tokens of the calls that are erased.")


class PurgeFinished(PurgeEvent):
    """The runs are erased, and the log's streams are numbered anew. A database must be built again."""

    type: Literal["purge.finished.v1"] = "purge.finished.v1"


class BlobsErased(Event):
    """Photos, or earlier versions of the document index, were erased on request. Runs still name them."""

    type: Literal["blobs.erased.v1"] = "blobs.erased.v1"
    bucket: Bucket
    blobs: tuple[Digest, ...]
    originals: tuple[Digest, ...] = Field((), description="The files that the photos were made from.")

    def subject(self) -> str:
        return subjects.ERASED_BLOBS


class WorkQuarantined(Event):
    """A work message could not be read or handled, and is kept here in its place."""

    type: Literal["work.quarantined.v1"] = "work.quarantined.v1"
    original_subject: str
    payload: str
    reason: str

    def subject(self) -> str:
        return subjects.QUARANTINE.subjects[0]
