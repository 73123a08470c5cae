"""What a report holds. These classes are part of the public API."""

from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_jsonable_python

from cabbage_contracts.rules.metrics import Metric, metric_among
from cabbage_contracts.values.metrics import FIRST_TYPES, MetricSpec
from cabbage_contracts.values.protocols import Protocol
from cabbage_contracts.values.runs import Status, Verdict
from cabbage_report.results.mistakes import Confusion, Scatter

UNWEIGHTED_MEAN = "unweighted mean"
# The manual defines these, so a report's JSON need not.
_FIRST_METRICS = [metric for kind in FIRST_TYPES.values() for metric in kind.metrics]


@dataclass(frozen=True, kw_only=True)
class PanelResult:
    """The mean over all judges, of the answers that every judge scored.

    Attributes:
        model, task, group, metric, mean, ci95, planned, scored, unusable, missing, questions: As in a result.
        own_judges: The judges that had a hand in this model's answers.
        without_self, without_self_ci95: The mean over the other judges, which is on their scale.
        levelled, levelled_ci95: That mean, put back on the panel's scale. None where the run can't show how
            lenient the judges are.
    """

    model: str
    task: str
    group: str | None
    metric: str
    mean: float | None
    ci95: tuple[float, float] | None
    planned: int
    scored: int
    unusable: int
    missing: int
    questions: int
    own_judges: tuple[str, ...]
    without_self: float | None
    without_self_ci95: tuple[float, float] | None
    levelled: float | None
    levelled_ci95: tuple[float, float] | None


@dataclass(frozen=True, kw_only=True)
class Agreement:
    """How two judges agree, on the usable answers that both scored.

    Attributes:
        task, group, metric: As in a result.
        judge_a, judge_b, answers: The two judges, and how many answers both scored.
        spearman: The rank correlation of their scores.
        difference, absolute_difference: The mean of `judge_a` minus `judge_b`, with and without its sign.
    """

    task: str
    group: str | None
    metric: str
    judge_a: str
    judge_b: str
    answers: int
    spearman: float | None
    difference: float | None
    absolute_difference: float | None


@dataclass(frozen=True, kw_only=True)
class Result:
    """One model's figure for one task and metric.

    Attributes:
        model, task, metric: What the figure is about.
        judge: The judge that gave the scores. None for a metric that needs none.
        group: The value of the `--by` column, or `(none)` for an empty cell. The JSON also gives it under
            that column's name, unless that is one of these keys.
        mean, ci95: The figure and its 95% interval, also for a metric that is not a mean. None where
            nothing was scored.
        planned, scored, unusable, missing: Counts of answers. The last three add up to `planned`.
        rank: 1 plus the number of models that are significantly better. None if the row is not ranked.
        questions, clusters: How many questions are in the mean, and how many independent groups they form.
        chance: The score of blind guessing.
        repeats_mean, repeats_margin: The mean over the repeats, and 1.96 standard errors of that mean.
        input_tokens, output_tokens, cost: What these answers used, whichever run paid, and without the
            judging. The cost is in US dollars. None if it is unknown.
        cost_is_estimated: Whether part of the cost is an estimate.
        latency_p50, latency_p95: The median and the 95th percentile of the seconds that an answer took,
            whichever run paid for it. None for imported answers.
        letters: How often each option letter was chosen.
        methods: How many verdicts were weighted by `logprobs`, `sampled` or only `stated`.
        judged_as: The judge's method or served version, if that differed between models. Only results with
            the same value are ranked together.
        served_as: The name that the model's replies carried, if it is not the name that was asked for.
    """

    model: str
    task: str
    metric: str
    judge: str | None
    mean: float | None
    ci95: tuple[float, float] | None
    planned: int
    scored: int
    unusable: int
    missing: int
    rank: int | None
    group: str | None
    questions: int
    chance: float | None
    repeats_mean: float | None
    repeats_margin: float | None
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    cost_is_estimated: bool = False
    latency_p50: float | None = None
    latency_p95: float | None = None
    letters: dict[str, int]
    methods: dict[str, int]
    clusters: int
    judged_as: str | None = None
    served_as: str | None = None

    @property
    def cost_per_answer(self) -> float | None:
        """In US dollars, or None if it is unknown."""
        answers = self.scored + self.unusable
        return self.cost / answers if self.cost is not None and answers else None

    @property
    def judge_label(self) -> str | None:
        """The judge's name, with how it judged this model if it did not judge all alike."""
        return judge_label(self.judge, self.judged_as)


@dataclass(frozen=True, kw_only=True)
class Overall:
    """A complete model's mean over the shared tasks, with each task weighing the same.

    Attributes:
        model, score, ci95: The model, its score from 0 to 1, and the 95% interval.
        rank: 1 plus the number of models that are significantly better.
        cost_per_answer: In US dollars, on those tasks and without the judging. None if it is unknown.
        latency_p50, latency_p95: The median and the 95th percentile of the seconds that an answer took, over
            all its answers to those tasks.
    """

    model: str
    score: float
    ci95: tuple[float, float]
    rank: int
    cost_per_answer: float | None
    latency_p50: float | None = None
    latency_p95: float | None = None


@dataclass(frozen=True, kw_only=True)
class Recommendation:
    """Which model to choose.

    Attributes:
        model: The best model. None unless one is shown to be best.
        tied_with: Otherwise the leaders, best first.
        cheapest_tied: The cheapest of the leaders, if all their costs are known.
        reason: The recommendation in words, with every qualification.
        tasks: The tasks that it rests on.
    """

    model: str | None
    tied_with: tuple[str, ...]
    cheapest_tied: str | None
    reason: str
    tasks: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Contender:
    """One model of a run with `--until-decided`, when it was last compared.

    Attributes:
        model, beaten: The model, and whether another was shown to be better.
        questions, score: On how many questions it was compared, and its overall score on those, from 0 to 1.
        behind, gap: The model that led on those questions, and by how much. None for the leader.
        gap_bounds: The least and the most that the true gap can be. The bounds of all models hold together
            with 95% confidence, wherever the run stopped.
        cost_per_answer: In US dollars, without the judging. None if it is unknown.
    """

    model: str
    beaten: bool
    questions: int
    score: float | None
    behind: str | None
    gap: float | None
    gap_bounds: tuple[float, float] | None
    cost_per_answer: float | None


@dataclass(frozen=True, kw_only=True)
class Decision:
    """What `--until-decided` found.

    Attributes:
        verdict: `best` if every other model is shown to be worse, `within_margin` if none is better by more
            than the margin, and otherwise `undecided`.
        model: The model that the verdict is about. None if it is `undecided`.
        questions, margin: On how many questions it rests, over all tasks, and the value of `--margin`.
        models: Every model, with the leader first.
    """

    verdict: Verdict
    model: str | None
    questions: int
    margin: float
    models: tuple[Contender, ...]


@dataclass(frozen=True, kw_only=True)
class Breakdown(Result):
    """A result for one part of a task's questions, or the mean of such results.

    Attributes:
        by: The field whose value is `group`. The other keys are those of a result.
    """

    by: str


@dataclass(frozen=True, kw_only=True)
class HeadlineScore:
    """A model's figure on a benchmark, as the benchmark's authors define it.

    Attributes:
        model, benchmark, name: The model, the suite, and what its authors call the figure.
        language: That of the questions. None for all of a benchmark that has several.
        mean, ci95, lower_is_better: The figure from 0 to 1, its 95% interval, and its direction.
        rank: 1 plus the number of models that are significantly better by it. None if it lacks answers.
        questions, missing: How many questions it is over, and how many answers the model lacks there.
        tasks, of_tasks: How many tasks it is over, and how many the authors' figure has.
    """

    model: str
    benchmark: str
    name: str
    language: str | None
    mean: float | None
    ci95: tuple[float, float] | None
    rank: int | None
    lower_is_better: bool
    questions: int
    missing: int
    tasks: int
    of_tasks: int


@dataclass(frozen=True, kw_only=True)
class TaskSummary:
    """One task of a run.

    Attributes:
        name, area, benchmark: Its name, the area that its suite puts it in, and the benchmark that it is.
        origin: The Hub data set and revision that it was read from.
        questions, sampled_from: How many questions it has, and how many there were before `--limit`.
        skipped, left_out: How many rows were invalid, and which rows of published data those are.
        without: What the questions were asked without, such as their images.
        metrics: The metrics that stand for it in a table of many tasks, one for each type of question.
        stopped_at: After how many questions `--precision` or `--until-decided` stopped it.
    """

    name: str
    area: str | None
    benchmark: str | None
    origin: str | None
    questions: int
    sampled_from: int | None
    skipped: int
    without: tuple[str, ...]
    metrics: tuple[str, ...]
    stopped_at: int | None = None
    left_out: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Published:
    """A paper's figure for the benchmark that one of the run's tasks is.

    Attributes:
        model, task, benchmark, metric, by, group: What the figure is about. Where `by` is `headline`, the
            task is a suite and the metric is the name of one of its `headlines`.
        mean, margin, decimals: The figure on our scale, its ±, and how many decimals are known.
        paper, table: Where it was published. `table` is None where the source numbers none.
        like_for_like: Whether it is of the same questions and the same scoring as the run's figure. The
            prompts still differ.
    """

    model: str
    task: str
    benchmark: str
    metric: str
    by: str | None
    group: str | None
    mean: float
    margin: float | None
    decimals: int
    paper: str
    table: int | None
    like_for_like: bool


@dataclass(frozen=True, kw_only=True)
class PhotoGain:
    """What a model gains from the photos, on the questions that have some.

    Attributes:
        model, task, metric, judge: As in a result.
        questions, with_photos, without_photos: How many questions were scored both ways, and the two figures.
        gain, ci95, p: The first figure minus the second, with its 95% interval and the paired test's p-value.
    """

    model: str
    task: str
    metric: str
    judge: str | None
    questions: int
    with_photos: float
    without_photos: float
    gain: float
    ci95: tuple[float, float]
    p: float


@dataclass(frozen=True, kw_only=True)
class Calls:
    """What some calls used and cost.

    Attributes:
        calls: How many there were.
        input_tokens, output_tokens, cached_tokens, cache_write_tokens: The sums over the calls whose server
            gave counts. None if no server did.
        calls_without_usage: How many calls have no counts.
        estimated_calls: For how many calls the tokens, and so the cost, are our estimate.
        cost: The tokens at list prices or at the config's, in US dollars. It is not a bill. None if a price
            or a call's usage is unknown, or some calls are, as those of an open batch.
        known_cost: The part of the cost that is known.
    """

    calls: int = 0
    input_tokens: int | None = 0
    output_tokens: int | None = 0
    cached_tokens: int | None = 0
    cache_write_tokens: int | None = 0
    calls_without_usage: int = 0
    estimated_calls: int = 0
    cost: float | None = 0.0
    known_cost: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Spend:
    """The calls of one model in one role.

    Attributes:
        model, role: Who was called, and for what.
        team: The agent team in which the model played that role, if any.
        paid, reused: The calls that this run paid for, and those that another run paid for.
    """

    model: str
    role: str
    team: str | None
    paid: Calls
    reused: Calls


@dataclass(frozen=True, kw_only=True)
class JudgeSaving:
    """What a judge's calls saved against one full prompt for each answer. Below 0, they took more.

    Attributes:
        judge, answers, calls: The judge, the answers that it scored, and the calls that this took.
        calls_saved, input_tokens_saved, output_tokens_saved: The savings. The tokens are estimates, and None
            if the server gave no counts.
        cached_tokens: The input tokens that were read from the provider's cache.
    """

    judge: str
    answers: int
    calls: int
    calls_saved: int
    input_tokens_saved: int | None
    output_tokens_saved: int | None
    cached_tokens: int | None


@dataclass(frozen=True, kw_only=True)
class TeamScore:
    """A team's score on one task.

    Attributes:
        task, metric, judge, mean, missing: As in a result.
    """

    task: str
    metric: str
    judge: str | None
    mean: float | None
    missing: int


@dataclass(frozen=True, kw_only=True)
class TeamSummary:
    """What an agent team did and used.

    Attributes:
        model, backbone: The team, and the model behind it. They are equal in the row of the model alone.
        answers, scores: How many answers it gave, and its scores.
        calls_per_answer, input_tokens_per_answer, output_tokens_per_answer, cost_per_answer: Means.
        approved, reached_limit, with_evidence: The shares of its answers that the Improver approved, that
            ended at a limit, and that had evidence.
        searches, failed_searches: Counts over all its answers.
    """

    model: str
    backbone: str
    answers: int
    calls_per_answer: float | None
    input_tokens_per_answer: float | None
    output_tokens_per_answer: float | None
    cost_per_answer: float | None
    approved: float | None
    reached_limit: float | None
    with_evidence: float | None
    searches: int
    failed_searches: int
    scores: tuple[TeamScore, ...]


@dataclass(frozen=True, kw_only=True)
class Report:
    """A run's results, with what it spent and what a reader must know.

    Attributes:
        run, parent: The run's id, and that of the run which it rejudges, rescores or extends.
        name: The name that the run was given, if any.
        status: `running`, `complete`, `incomplete` or `cancelled`.
        results: One figure for each model, task and metric.
        overall: Each complete model's overall score, best first.
        recommendation: The model to choose.
        decision: What `--until-decided` found. Such a run has no `overall`, `rank` or `ci95`. The key is
            absent from other runs.
        protocol, rescored: The protocol of the scores, and whether it differs from the run's own.
        accept_missing, repeats, by: The settings with which the figures were made.
        spend: The calls, tokens and cost of each model in each role.
        cost, cost_is_estimated: All that this run paid, in US dollars, and whether part of that is an
            estimate. The cost is None if any of it is unknown.
        confusion, scatter: What each model took for what, on `class` and `ordinal` questions, and on
            `number` questions. Each key is absent without such questions.
        halted: The models and judges that were stopped, for example by a bad key.
        paused: Whether the run stopped at `--max-cost`.
        notes: Sentences that qualify the figures.
        imported: Whether the answers were made elsewhere.
        tasks: What each task holds.
        breakdowns: The parts of a benchmark that its paper reports.
        headlines: Each benchmark's own figure, as a whole and by language. The key is absent without any.
        published: The papers' figures, with `--published`.
        photo_gains: What the photos contribute. The key is absent unless a model was also asked without them.
        teams: The agent teams.
        panel, agreement: With several judges, their mean and how they agree.
        judge_savings: What sharing prompts saved in judging.
        precision, stopped_early: The value of `--precision`, and whether the run ended before its last
            question.
        look_ahead: The calls beyond that end, which count in the spend and in no score.
        seal: The digest of a finished run.
        variants: By row, the `model` that was called and the settings with which it was asked. The key is
            absent if the run has no variant, system prompt, template or examples.
        metrics: The `name`, `low`, `high`, `lower_is_better` and `is_mean` of each metric that needs no
            judge. The key is absent if there are only `accuracy` and `exact_match`.
    """

    run: str
    name: str | None = None
    status: Status
    results: tuple[Result, ...]
    overall: tuple[Overall, ...]
    recommendation: Recommendation
    decision: Decision | None = None
    parent: str | None
    protocol: Protocol
    rescored: bool
    accept_missing: bool
    repeats: int
    by: str
    spend: tuple[Spend, ...]
    halted: tuple[str, ...]
    paused: bool
    notes: tuple[str, ...]
    imported: bool
    tasks: tuple[TaskSummary, ...]
    breakdowns: tuple[Breakdown, ...]
    teams: tuple[TeamSummary, ...] = ()
    headlines: tuple[HeadlineScore, ...] = ()
    published: tuple[Published, ...] = ()
    photo_gains: tuple[PhotoGain, ...] = ()
    panel: tuple[PanelResult, ...] = ()
    agreement: tuple[Agreement, ...] = ()
    cost: float | None = None
    cost_is_estimated: bool = False
    seal: str | None = None
    precision: float | None = None
    stopped_early: bool = False
    look_ahead: Calls | None = None
    judge_savings: tuple[JudgeSaving, ...] = ()
    metrics: tuple[MetricSpec, ...] = ()
    confusion: tuple[Confusion, ...] = ()
    scatter: tuple[Scatter, ...] = ()
    variants: dict[str, dict[str, Any]] = field(default_factory=dict)

    def metric(self, name: str, judge: str | None = None) -> Metric:
        """Return the metric of a result, which knows its range and its direction."""
        return metric_among(self.metrics, name, judge)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        fields: dict[str, Any] = to_jsonable_python(self)
        if all(metric in _FIRST_METRICS for metric in self.metrics):
            del fields["metrics"]
        for name in ("decision", "confusion", "headlines", "scatter", "variants", "photo_gains"):
            if not fields[name]:
                del fields[name]
        if self.by not in ("task", "model"):
            # A column that is named like a key of ours, such as `rank`, is only under `group`.
            for name in ("results", "panel", "agreement"):
                fields[name] = [row | {self.by: row.get(self.by, row["group"])} for row in fields[name]]
        return fields


def judge_label(judge: str | None, judged_as: str | None) -> str | None:
    """Return a judge's name as tables show it."""
    return f"{judge} ({judged_as})" if judged_as else judge
