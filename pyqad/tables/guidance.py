"""What known anomalies teach about a table of mixed columns: which rows are like them, surprising or not."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pyqad.detectors.evidence import labelled_weights
from pyqad.scaling import thin

FOLDS = 3
MOST_NORMAL_ROWS, MOST_ANOMALIES = 8000, 3000
BINS = 16
TREES, DEPTH = 100, 5
NODES = 2 ** (DEPTH + 1) - 1
CHUNK_ROWS = 1000


@dataclass(frozen=True)
class Guide:
    """A logistic regression and boosted trees, weighed against each other and against a row's surprise.

    Both see each cell as an entry: its category, or the bin of its number. They are fitted on each of a few folds, so
    that they are weighed on rows which they have not seen.
    """

    edges: NDArray  # (features, BINS − 1): of the bins of each number
    sizes: NDArray  # each column's entries, of which the first is a missing cell
    measured: NDArray
    odds: NDArray  # the regression's term for each entry
    splits: NDArray  # (4, nodes) for all trees: the column, the threshold, the left child and the right one
    leaves: NDArray
    keys: NDArray  # (folds, entries): what the trees of each fold compare with their thresholds
    weights: NDArray  # of the surprise, the regression and the trees
    frontier: NDArray  # the highest surprise and the highest score of a normal row

    @classmethod
    def fit(
        cls, normal: NDArray, anomalies: NDArray, levels: NDArray, surprises: NDArray, anomalous_surprises: NDArray
    ) -> Self:
        """`surprises` are those of the first `normal` rows, by a model that has not seen them."""
        normal, anomalies = normal[:MOST_NORMAL_ROWS], thin(anomalies, MOST_ANOMALIES)
        X, y = np.concatenate([normal, anomalies]), np.repeat([0, 1], [len(normal), len(anomalies)])
        ordered, filled = np.sort(X.T), (~np.isnan(X)).sum(0)
        edges = np.take_along_axis(ordered, filled[:, None] * np.arange(1, BINS) // BINS, 1)
        sizes, nothing = 2 + np.where(levels, levels, BINS), np.empty(0)
        draft = cls(edges, sizes, levels == 0, *[nothing] * 6)
        entries, fold = draft._entries(X), np.arange(len(X)) % FOLDS
        # With too few anomalies for folds there is nothing to weigh on, and the surprise decides.
        folds = [fold != index for index in range(FOLDS)] if len(anomalies) >= FOLDS else [fold >= 0]
        parts = [draft._fitted(entries[rows], y[rows]) for rows in folds]
        unseen = np.zeros((len(X), 2))
        for part, rows in zip(parts, folds, strict=True):
            unseen[~rows] = part._opinions(entries[~rows])
        ordinary = np.column_stack([np.log1p(surprises.clip(0)), unseen[: len(surprises)]])
        odd = np.column_stack([np.log1p(thin(anomalous_surprises, MOST_ANOMALIES).clip(0)), unseen[y == 1]])
        weights = labelled_weights(ordinary, odd, free=0, trust=np.array([0.5, 0.25, 0.25]))
        return replace(
            draft,
            odds=np.mean([part.odds for part in parts], 0),
            splits=np.hstack([part.splits for part in parts]),
            leaves=np.concatenate([part.leaves for part in parts]),
            keys=np.concatenate([part.keys for part in parts]),
            weights=weights,
            frontier=np.array([np.quantile(surprises, 0.995) + 2, (ordinary @ weights).max()]),
        )

    def _fitted(self, entries: NDArray, y: NDArray) -> Self:
        """The regression and the trees of one fold."""
        # They are slow to import, and not needed for scoring.
        from sklearn.ensemble import GradientBoostingClassifier
        from sklearn.linear_model import LogisticRegression

        count, starts = self.sizes.sum(), self.sizes.cumsum() - self.sizes
        pointers = np.arange(0, entries.size + 1, entries.shape[1])
        hits = sparse.csr_array((np.ones(entries.size), entries.ravel(), pointers), (len(entries), count))
        # A number's term changes little from one bin to the next, so its bins share their weights.
        near = np.exp(-np.square(np.arange(BINS + 1) - np.arange(BINS + 1)[:, None]) / 12) / 1.5
        blocks = [
            sparse.block_diag([sparse.eye_array(1), near]) if measured else sparse.eye_array(size)
            for size, measured in zip(self.sizes, self.measured, strict=True)
        ]
        basis = sparse.block_diag(blocks, "csr")
        balance = np.where(y, 1, min(1, 4 * y.sum() / (1 - y).sum()))
        odds = basis @ LogisticRegression(alpha=1 / 0.3, max_iter=300).fit(hits @ basis, y, balance).coef_[0]
        # The trees have a number's bins in their order, and the categories in the order of their terms.
        keys = np.where(np.repeat(self.measured, self.sizes), np.arange(count) - np.repeat(starts, self.sizes), odds)
        keys = keys.astype(np.float32)
        boosted = GradientBoostingClassifier(
            learning_rate=0.06,
            n_estimators=TREES,
            max_depth=DEPTH,
            min_samples_leaf=20,
            max_features=0.3,
            subsample=0.7,
            random_state=0,
        ).fit(keys[entries], y, balance)
        splits, leaves = np.zeros((4, TREES, NODES)), np.zeros((TREES, NODES))
        for index, tree in enumerate(each.tree_ for each in boosted.estimators_[:, 0]):
            own = np.arange(tree.node_count)
            children = [np.where(each < 0, own, each) for each in (tree.children_left, tree.children_right)]
            splits[:, index, own] = [tree.feature.clip(0), tree.threshold, *children]
            leaves[index, own] = boosted.learning_rate * tree.value[:, 0, 0]
        return replace(self, odds=odds, splits=splits.reshape(4, -1), leaves=leaves.ravel(), keys=keys[None])

    def score(self, X: NDArray, surprises: NDArray) -> NDArray:
        """Beyond the surprise of any normal row, labels can raise a score but never lower it."""
        opinions = np.concatenate([self._opinions(self._entries(each)) for each in _chunks(X)])
        scores = np.column_stack([np.log1p(surprises.clip(0)), opinions]) @ self.weights
        edge, top = self.frontier
        return np.where(surprises > edge, np.maximum(scores, top + surprises - edge), scores)

    def explain(self, X: NDArray, surprises: NDArray) -> NDArray:
        """Share a row's score among its cells, by their surprises and by their terms in the regression."""
        terms = np.maximum(self.odds[self._entries(X)], 0) * ~np.isnan(X) * self.weights[1:].sum()
        return np.maximum(surprises - self.frontier[0] + 2, 0) + np.log1p(surprises) * self.weights[0] + terms

    def _entries(self, X: NDArray) -> NDArray:
        entries = np.nan_to_num(X + 2).clip(0, self.sizes - 1)
        for j in np.flatnonzero(self.measured):
            entries[:, j] = (1 + self.edges[j].searchsorted(X[:, j])) * ~np.isnan(X[:, j])
        return entries.astype(np.intp) + (self.sizes.cumsum() - self.sizes)

    def _opinions(self, entries: NDArray) -> NDArray:
        """Rows × 2: the log-odds of the regression and of the trees, each up to a constant."""
        columns, thresholds, left, right = self.splits
        roots, rows = np.arange(0, len(self.leaves), NODES), np.arange(len(entries))[:, None]
        keys, folds = self.keys[:, entries], roots // (TREES * NODES)
        nodes = np.broadcast_to(roots, (len(entries), len(roots)))
        for _ in range(DEPTH):
            lower = keys[folds, rows, columns[nodes].astype(np.intp)] <= thresholds[nodes]
            nodes = roots + np.where(lower, left[nodes], right[nodes]).astype(np.intp)
        return np.column_stack([self.odds[entries].sum(1), self.leaves[nodes].sum(1) / len(self.keys)])


def _chunks(X: NDArray) -> list[NDArray]:
    return np.split(X, range(CHUNK_ROWS, len(X), CHUNK_ROWS))
