"""A search gives a study its tasks, in rounds."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pyqad.store.plans import PlannedRun
from pyqad.studies.plan import Plan
from pyqad.studies.tasks import Task

CRITERION = "val_auc"


class Round(NamedTuple):
    tasks: Sequence[Task]
    unchosen: Sequence[PlannedRun] = ()  # the runs of later rounds


def random_search(plan: Plan, criteria: Mapping[str, float]) -> Iterator[Round]:
    """`criteria` has the `CRITERION` of each run by its id, NaN if it failed, and grows after every round."""
    yield Round(plan.tasks())
