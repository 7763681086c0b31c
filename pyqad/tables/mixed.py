"""Scoring the rows of a table that has categories, with `CellNet` over all of its cells."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from pyqad.detectors.auto import AutoDetector
from pyqad.detectors.cell_net import CellNet, soft_maximum, soft_minimum
from pyqad.detectors.model_files import State, nest, nest_fields, unnest
from pyqad.protocol import Outcome, attempt, fit_each
from pyqad.tables.guidance import Guide
from pyqad.tables.preprocessing import TablePipeline, TrainingJob

MOST_COLUMNS = 128  # of the network, whose cost grows with their square
MIN_NUMBERS = 4  # fewer gain nothing from `AutoDetector`
MOST_REST_ROWS = 30_000  # more would slow its search for little gain
LARGE_TABLE_ROWS = 15_000
MOST_COMPARED_ROWS = 1000  # the normal rows that are held out, to be compared with known anomalies


@dataclass(frozen=True)
class MixedPipeline:
    """Its calls are those of `TablePipeline`. A score is a soft maximum of surprises, in nats.

    Attributes
    ----------
    net : CellNet
        Gives each cell's surprise.
    columns : ndarray
        The columns that it models. Of a very wide table they are the first ones, the categories first.
    rest : TablePipeline or None
        Gives one more surprise, for a row's numbers as a whole and for any columns that the network leaves out.
    rest_columns : ndarray
        The columns that it takes.
    guide : Guide or None
        What known anomalies have taught.
    """

    net: CellNet
    columns: NDArray
    rest: TablePipeline | None
    rest_columns: NDArray
    guide: Guide | None = None

    @staticmethod
    def suits(job: TrainingJob) -> bool:
        return isinstance(job.detector, CellNet) or (isinstance(job.detector, AutoDetector) and any(job.levels))

    @classmethod
    def fit_each(cls, jobs: Sequence[TrainingJob]) -> list[tuple[Self | None, Outcome]]:
        """Fit a pipeline for each job. A job that fails gets None and its error."""
        compared = [min(len(job.train) // 5, MOST_COMPARED_ROWS) * bool(len(job.anomalies)) for job in jobs]
        trains = [job.train[count:] for job, count in zip(jobs, compared, strict=True)]
        drafts = [cls._draft(job.detector, job.levels, len(job.train)) for job in jobs]
        tables = [train[:, draft.columns] for train, draft in zip(trains, drafts, strict=True)]
        stopping = [
            X[:1] if job.stopping is None else job.stopping[:, draft.columns]
            for X, job, draft in zip(tables, jobs, drafts, strict=True)
        ]
        outcomes = fit_each([draft.net for draft in drafts], tables, stopping)
        rest_jobs = {
            index: TrainingJob(
                job.detector, train[:MOST_REST_ROWS, own], train[:1, own], train[:0, own], job.levels[own]
            )
            for index, (job, train, draft) in enumerate(zip(jobs, trains, drafts, strict=True))
            if len(own := draft.rest_columns)
        }
        rests = dict(zip(rest_jobs, TablePipeline.fit_each(list(rest_jobs.values())), strict=True))
        pipelines: list[Self | None] = [None] * len(jobs)

        def finish(index: int) -> None:
            job, (rest, rest_outcome) = jobs[index], rests.get(index, (None, Outcome(0.0)))
            outcomes[index].check()
            rest_outcome.check()
            drafts[index].net._give_scores_only()
            pipeline = replace(drafts[index], rest=rest)
            if count := compared[index]:
                surprises = pipeline.score(job.train[:count]), pipeline.score(job.anomalies)
                pipeline = replace(pipeline, guide=Guide.fit(job.train, job.anomalies, job.levels, *surprises))
            pipelines[index] = pipeline

        for index in range(len(jobs)):
            seconds, error = attempt(finish, index)
            outcomes[index] = Outcome(seconds + outcomes[index].seconds, error)
        return list(zip(pipelines, outcomes, strict=True))

    @classmethod
    def _draft(cls, detector: Any, levels: NDArray, rows: int) -> Self:
        """A pipeline with nothing fitted yet."""
        columns = np.arange(len(levels))
        if isinstance(detector, CellNet):
            return cls(clone(detector).set_params(levels=tuple(levels.tolist())), columns, None, columns[:0])
        own = np.sort((levels == 0).argsort(kind="stable")[:MOST_COLUMNS])
        others = np.union1d(np.flatnonzero(levels == 0), np.setdiff1d(columns, own))
        # A small table would be learnt by heart in more steps. The number is round, so that cross-fits share a stack.
        steps = int(np.clip(2 ** np.ceil(np.log2(rows / 12)), 128, 512) * detector.max_iter / AutoDetector.max_iter)
        net = CellNet(
            levels=tuple(levels[own].tolist()),
            max_iter=max(1, steps),
            lr=0.015,
            batchsize=128 if rows < LARGE_TABLE_ROWS else 384,
            random_state=detector.random_state,
            device=detector.device,
        )
        return cls(net, own, None, others if len(others) >= MIN_NUMBERS or len(own) < len(levels) else columns[:0])

    @classmethod
    def from_state(cls, state: State, detector: Any) -> Self:
        """Restore a pipeline from `get_state`, given the unfitted `detector` that its job had."""
        state = unnest("mixed", state)
        net = cls._draft(detector, state["levels"], 1).net.set_params(hdim=state["net/weights/shifts"].shape[-1])
        net.set_state(unnest("net", state))
        rest = TablePipeline.from_state(unnest("rest", state), detector) if len(state["rest_columns"]) else None
        guide = Guide(**fields) if (fields := unnest("guide", state)) else None
        return cls(net, state["columns"], rest, state["rest_columns"], guide)

    def get_state(self) -> State:
        """Return all that was learnt as named arrays, for a model file."""
        levels = np.zeros(len(np.union1d(self.columns, self.rest_columns)), int)
        state = nest("net", self.net.get_state()) | {"columns": self.columns, "rest_columns": self.rest_columns}
        if self.rest is not None:
            levels[self.rest_columns] = self.rest.encoder.levels
            state |= nest("rest", self.rest.get_state())
        levels[self.columns] = self.net.levels
        return nest("mixed", state | {"levels": levels} | (nest_fields("guide", self.guide) if self.guide else {}))

    @property
    def memorises(self) -> bool:
        """Whether a row can score as more normal for having been trained on."""
        return self.guide is not None or self.net.calibrator_.memorised or bool(self.rest and self.rest.memorises)

    @property
    def unit(self) -> float:
        return 1.0

    def comparable_with(self, other: Any) -> Self:
        return self

    def score(self, X: NDArray) -> NDArray:
        """Score each row, higher for more anomalous ones."""
        surprises = self.net._surprises(X[:, self.columns])
        if self.rest is not None:
            surprises = np.column_stack([surprises, self._surprise_of_the_rest(X)])
        scores = soft_maximum(surprises)
        return scores if self.guide is None else self.guide.score(X, scores)

    def doubt(self, X: NDArray) -> NDArray:
        """Return how much higher each row would score if its gaps held cells like its others."""
        return -np.log(np.maximum((~np.isnan(X)).mean(1), 0.1)) * (self.guide is None)

    def explain(self, X: NDArray) -> NDArray:
        """Return each cell's surprise, and more for the cells that make its row like the known anomalies."""
        blame = np.zeros(X.shape)
        blame[:, self.columns] = self.net._model_gains(X[:, self.columns])
        if self.rest is not None and len(self.columns) < X.shape[1]:
            gains, surprise = self.rest.explain(X[:, self.rest_columns]), self._surprise_of_the_rest(X)[:, None]
            shares = gains / np.maximum(gains.max(1, keepdims=True), 1e-12)
            blame[:, self.rest_columns] = np.maximum(blame[:, self.rest_columns], shares * surprise)
        return blame if self.guide is None else self.guide.explain(X, blame)

    def expected(self, X: NDArray) -> NDArray:
        """Return what each cell's others suggest for it, or NaN."""
        expected = np.full(X.shape, np.nan)
        expected[:, self.columns] = self.net._likeliest(X[:, self.columns])
        return expected

    def _surprise_of_the_rest(self, X: NDArray) -> NDArray:
        """It weighs as much as all of its columns' cells together."""
        assert self.rest is not None
        knots, nats = self.rest.tail
        surprise = soft_minimum(np.interp(self.rest.score(X[:, self.rest_columns]), knots, nats), nats[-3])
        return surprise + np.log(len(self.rest_columns))
