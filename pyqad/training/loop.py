"""The training loop."""

import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace

import torch
from torch import Tensor

from pyqad.errors import RecordingError, is_lack_of_memory
from pyqad.intervals import LIKELIHOOD
from pyqad.losses import QuantileLoss
from pyqad.progress import progress
from pyqad.scaling import SAMPLE_ROWS, thin
from pyqad.training.batches import Rows
from pyqad.training.cpu import fast_arithmetic
from pyqad.training.devices import rows_per_chunk
from pyqad.training.members import Member, Recipe, Shape
from pyqad.training.stack import Stack

OVERFLOW = 1e30  # the loss of a validation row whose score is not finite
# Below this many multiplications a pass is all overhead, and a second one costs more than it saves.
SECOND_PASS_PRODUCTS = 3_000_000

MAX_RECORDED_WEIGHTS = {"cpu": 10_000_000, "cuda": 200_000_000}


def train(members: Sequence[Member], shape: Shape) -> None:
    """Train `members` as one stack. Each leaves it, with its best weights, as soon as it is done."""
    _prepare(members, shape)
    _train_stack(members, shape)


def _prepare(members: Sequence[Member], shape: Shape) -> None:
    """Pre-train the members whose architecture asks for it, and let each model see its training rows."""
    for member in members:
        member.model.to(shape.dtype)
    plans = [shape.architecture.pretraining(member.model, shape.features, member.rng) for member in members]
    pupils = [
        Member(plan.model, member.train, member.validation, member.rng, Recipe(member.recipe.lr, member.recipe.wreg))
        for plan, member in zip(plans, members, strict=True)
        if plan is not None
    ]
    if plans[0] is not None:
        _train_stack(pupils, replace(shape, max_iter=plans[0].steps))
    with torch.no_grad():
        for member in members:
            member.model.begin(torch.from_numpy(thin(member.train, SAMPLE_ROWS).T[None]))
            member.seconds = pupils[0].seconds if pupils else 0.0
            member.end_warmup_if_due(shape)


def _train_stack(members: Sequence[Member], shape: Shape) -> None:
    stack = Stack(sorted(members, key=lambda member: member.recipe.optimiser), shape)
    rows = Rows(members, shape)
    title = "training" if len(members) == 1 else f"training {len(members)} models"
    with fast_arithmetic(), torch.enable_grad(), progress(title, "steps", shape.max_iter) as advance:
        while stack.members:
            trainer = Trainer(stack, rows, shape)
            while trainer.run_until_pause():
                advance(shape.check_interval)
            if finished := [index for index, member in enumerate(stack.members) if member.stop_reason]:
                stack.release(finished)


class Trainer:
    """Trains a stack for as long as it keeps the same members and losses."""

    def __init__(self, stack: Stack, rows: Rows, shape: Shape) -> None:
        self.stack, self.rows, self.shape = stack, rows, shape
        self.loss = loss = QuantileLoss([member.interval for member in stack.members], shape.batchsize, stack.weights)
        self.members, self.model = stack.members, stack.model
        footprint = shape.architecture.footprint(shape.features)
        self.chunk = rows_per_chunk(footprint, len(self.members), shape.device)
        self.batch, self.losses = torch.empty(0), stack.weights.new_empty(len(self.members))
        # A step that needs chunks is all arithmetic, and a tape would only hold on to its memory.
        self.records = (
            shape.batchsize <= self.chunk and stack.weights.numel() <= MAX_RECORDED_WEIGHTS[shape.device.type]
        )
        self.replay: Callable[[], None] | None = None
        self.validation = rows.validation(self.members)
        # Ranking first, with no gradient, leaves a backward pass over the kept rows only. It is also the way
        # to rank on exact scores when training on estimates, and across the chunks of a large batch.
        saves_work = (
            2 * loss.weights.shape[1] < shape.batchsize
            and len(self.members) * shape.batchsize * footprint.products_per_row > SECOND_PASS_PRODUCTS
        )
        must = self.model.needs_probe or shape.batchsize > self.chunk
        self.ranks_first = not (loss.keeps_all or self.model.couples_rows) and (must or saves_work)

    def run_until_pause(self) -> bool:
        """Train up to the next check or the end of a warm-up. Returns whether all members go on as before."""
        members, shape = self.members, self.shape
        started = time.perf_counter()
        deadline = started + len(members) * min(member.seconds_until_pause(shape) for member in members)
        steps = min(member.steps_until_pause(shape) for member in members)
        losses = []
        self.model.train()
        with closing(self.rows.batches(members, steps, probes=self.model.needs_probe)) as batches:
            for batch in batches:
                losses.append(self._step(batch))
                if time.perf_counter() > deadline:
                    break
        training_losses = torch.stack(losses, 1).cpu().numpy()
        done = members[0].steps + len(losses)
        out_of_time = members[0].seconds + (time.perf_counter() - started) / len(members) >= shape.max_train_time
        # One member's warm-up must not bring the others an extra check, or they would depend on their company.
        checks = done % shape.check_interval == 0 or done == shape.max_iter or out_of_time
        validation_losses = self._validate() if checks else []
        share = (time.perf_counter() - started) / len(members)
        for member, own_losses in zip(members, training_losses, strict=True):
            member.record(own_losses, share)
        for member, validation_loss in zip(members, validation_losses, strict=False):
            member.check(validation_loss, shape)
        if checks:
            self.stack.checkpoint([index for index, member in enumerate(members) if member.checks_since_best == 0])
        past_best = [member.checks_since_best > 0 for member in members]
        warm = [index for index, member in enumerate(members) if member.end_warmup_if_due(shape)]
        if overfitted := [index for index in warm if past_best[index]]:
            self.stack.restore(overfitted)
        return not (warm or any(member.stop_reason for member in members))

    def _step(self, batch: Tensor) -> Tensor:
        """One optimiser step. Returns each member's loss."""
        if self.replay is not None:
            self.batch.copy_(batch)
        else:
            self.batch = batch.clone() if self.records else batch
        if not self.records:
            self._compute_step()
            return self.losses.clone()
        # Recording rests on PyTorch's internals, which a later release may change. Training does not need it.
        try:
            if self.replay is not None:
                self.replay()
            else:
                from pyqad.training.tape import record

                self.replay = record(self._compute_step, self.shape.device)
        except Exception as error:
            if is_lack_of_memory(error):
                raise
            if not isinstance(error, RecordingError):
                self._compute_step()  # this raises again if the fault is the model's
            self.records, self.replay = False, None
            warnings.warn(f"training without recorded steps, which is slower: {error}", RuntimeWarning, stacklevel=2)
        return self.losses.clone()

    def _compute_step(self) -> None:
        model, loss, features, batch = self.model, self.loss, self.shape.features, self.batch
        if self.ranks_first:
            kept = loss.kept_rows(score_in_chunks(model, batch[:, :features], self.chunk))
            batch = batch.gather(2, kept[:, None].expand(-1, batch.shape[1], -1))
        if batch.shape[2] <= self.chunk or model.couples_rows:
            values = self._differentiate(batch, loss.weights, first=True)
        else:
            parts = zip(batch.split(self.chunk, 2), loss.weights.split(self.chunk, 1), strict=True)
            values = torch.stack([self._differentiate(*part, first=not i) for i, part in enumerate(parts)]).sum(0)
        self.stack.update()
        self.losses.copy_(values)

    def _differentiate(self, x: Tensor, weights: Tensor, *, first: bool) -> Tensor:
        scores = self.model.estimate(*x.chunk(2, 1)) if self.model.needs_probe else self.model(x)
        if not (self.ranks_first or self.loss.keeps_all):
            scores = scores.gather(1, self.loss.kept_rows(scores))
        self.stack.add_gradient(scores, weights, first=first)
        return (scores.detach() * weights).sum(1)

    def _validate(self) -> Sequence[float | None]:
        """Each member's validation loss, or None for all if no member stops early."""
        if self.shape.calibration_rows:
            with torch.no_grad():
                if self.model.calibrate(self.rows.calibration(self.members)):
                    self.replay = None
        if all(member.recipe.patience is None for member in self.members):
            return [None] * len(self.members)
        x, padding, weights = self.validation
        scores = score_in_chunks(self.model.eval().validate, x, self.chunk)
        scores = scores.nan_to_num(-OVERFLOW, -OVERFLOW, -OVERFLOW).masked_fill(padding, OVERFLOW)
        ranked = scores.sort().values if any(member.stop_on != LIKELIHOOD for member in self.members) else scores
        return (-(ranked * weights).sum(1)).tolist()


def score_in_chunks(model: Callable[[Tensor], Tensor], x: Tensor, chunk: int) -> Tensor:
    with torch.no_grad():
        return model(x) if x.shape[2] <= chunk else torch.cat([model(part) for part in x.split(chunk, 2)], 1)
