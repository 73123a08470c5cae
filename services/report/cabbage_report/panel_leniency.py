"""How far a model's mean moves only because the judges that are left are harsher or kinder."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cabbage_report.studies.estimates import Floats


@dataclass(frozen=True)
class Shift:
    """`errors` has each question's part in the sampling error of `size`; they add up to 0."""

    size: float
    errors: Floats


def shifts_of(values: Floats, usable: NDArray[np.bool_], own: NDArray[np.bool_]) -> list[Shift | None]:
    """For each model, the whole panel's leniency minus that of the judges that are not its own.

    It fits score = quality of the model + leniency of the judge to the verdicts that are nobody's on
    itself. Where those don't connect the judges, leniency and self-preference are one, and it gives None.
    `values` is by question, model, repeat and judge; `usable` by answer; `own` by model and judge.
    """
    models, judges = own.shape
    counts = usable.sum(axis=(0, 2))
    model, judge = np.nonzero(~own & (counts > 0)[:, None])
    if not len(model):
        return [None] * models
    sums = np.where(usable[..., None], values, 0).sum(axis=2)[:, model, judge]
    means = sums.sum(axis=0) / counts[model]
    errors = (sums - usable.sum(axis=2)[:, model] * means) / counts[model]
    design, weights = np.hstack([np.eye(models)[model], np.eye(judges)[judge]]), np.sqrt(counts[model])
    solution = np.linalg.pinv(design * weights[:, None], 1e-10) * weights

    def shift(others: NDArray[np.bool_]) -> Shift | None:
        wanted = np.concatenate([np.zeros(models), 1 / judges - others / others.sum()])
        mix = wanted @ solution
        return Shift(float(mix @ means), errors @ mix) if np.allclose(mix @ design, wanted) else None

    return [shift(others) if others.any() else None for others in ~own]
