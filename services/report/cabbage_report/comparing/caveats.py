"""What a reader must know before trusting a comparison."""

from collections.abc import Iterator, Sequence

from cabbage_contracts.questions import JUDGED_TYPES
from cabbage_report.comparing.changes import Change
from cabbage_report.comparing.matching import Matching
from cabbage_report.comparing.standings import Standing
from cabbage_report.leaderboard import notes_on_judging
from cabbage_report.queries import View
from cabbage_report.recommendation import FEW_CLUSTERS
from cabbage_report.tasks import listed


def left_out(matched: Matching, first: str, second: str) -> str:
    counts = {
        "with another key": matched.other_key,
        "with the same id but other content": matched.other_content,
        f"only in {first}": matched.only_first,
        f"only in {second}": matched.only_second,
    }
    return ", ".join(f"{count:,} {why}" for why, count in counts.items() if count)


def notes_on_runs(first: View, second: View, matched: Matching, changes: Sequence[Change]) -> Iterator[str]:
    if left := left_out(matched, first.run, second.run):
        yield f"Questions left out: {left}. Means and ranks here are over the questions in common."
    if matched.altered:
        altered = listed([f"{what} ({count:,})" for what, count in matched.altered.items()])
        yield f"Questions in common were not put alike. They differ in: {altered}."
    if first.spec.protocol != second.spec.protocol:
        yield (
            f"The runs' protocols differ. Both are scored by the {first.protocol} protocol here, "
            "but a difference may come from their option order, images or judge calls."
        )
    judges = [{judge for _, judge in view.spec.all_metrics() if judge} for view in (first, second)]
    for view, other, own in ((first, second, judges[0] - judges[1]), (second, first, judges[1] - judges[0])):
        for judge in sorted(own) if other.spec.manifest.count(JUDGED_TYPES) else ():
            yield (
                f"Only {view.run} was judged by {judge}, and different judges' scores are never compared. "
                f"`cabbage rejudge {other.run} --judge {judge}` makes a run to compare with it."
            )
    scoring = [c.what for c in changes if c.what.startswith(("judges.", "rubrics.", "scorer_version"))]
    if scoring:
        yield f"A difference may come from the scoring, since the runs differ in {listed(scoring)}."


def notes_on_standings(standings: Sequence[Standing]) -> Iterator[str]:
    same, partly, unranked, lumped = (set[str]() for _ in range(4))
    for standing in standings:
        unranked |= {standing.entrants[at].name for at in standing.order if at not in standing.ranks}
        for pair in standing.pairs:
            if pair.difference.clusters < min(FEW_CLUSTERS, pair.difference.questions):
                lumped.add(standing.heat.task)
            if pair.shared_answers:
                (same if pair.same else partly).add(standing.entrants[pair.a].model)
    yield from notes_on_judging((s.heat.judge, group) for s in standings for group in s.contest.judged_as)
    if same:
        yield (
            f"Both runs hold the very same answers of {listed(sorted(same))}, so their agreement "
            "is no evidence of anything, and they are ranked once. `cabbage run --fresh` asks anew."
        )
    if partly:
        yield (
            f"The runs share answers of {listed(sorted(partly))}. A shared answer is no evidence "
            "that a model behaves alike twice: on it, only a change in the scoring can show."
        )
    if lumped:
        yield (
            f"Questions of one cluster count as one. In {listed(sorted(lumped))} "
            f"that leaves fewer than {FEW_CLUSTERS}, so little can be shown."
        )
    if unranked:
        yield (
            f"Not ranked, for want of scores: {listed(sorted(unranked))}. A missing answer is never a score: "
            "each pair is over the questions that both have."
        )
