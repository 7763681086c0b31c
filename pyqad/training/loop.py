"""The training loop."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress, islice

import torch
from torch import Tensor

from pyqad.intervals import LIKELIHOOD
from pyqad.losses import QuantileLoss
from pyqad.progress import progress
from pyqad.scaling import SAMPLE_ROWS, thin
from pyqad.training.batches import Rows
from pyqad.training.devices import rows_per_chunk
from pyqad.training.lanes import Lane, Recording, Waiting
from pyqad.training.members import Member, Shape, join_twins
from pyqad.training.stack import Stack

OVERFLOW = 1e30  # the loss of a validation row whose score is not finite
# Below this many multiplications a pass is all overhead, and a second one costs more than it saves.
SECOND_PASS_PRODUCTS = 3_000_000

MAX_RECORDED_WEIGHTS = {"cpu": 10_000_000, "cuda": 200_000_000}
# Members that have stopped stay in the stack until they are this share of it. On a GPU they cost almost nothing there,
# whereas their leaving costs new recordings.
IDLE_SHARE = {"cpu": 0.0, "cuda": 0.5}
QUEUED_STEPS = 10


def train(members: Sequence[Member], shape: Shape, lane: Lane) -> Waiting[None]:
    """Train `members` as one stack. Each ends up with its best weights."""
    yield from _prepare(members, shape, lane)
    yield from _train_stack(members, shape, lane)


def _prepare(members: Sequence[Member], shape: Shape, lane: Lane) -> Waiting[None]:
    """Pre-train the members whose architecture asks for it, and let each model see its training rows."""
    for member in members:
        member.model.to(shape.dtype)
    plans = [shape.architecture.pretraining(member.model, shape.features, member.rng) for member in members]
    pupils = [
        Member(plan.model, member.train, member.validation, member.rng, member.recipe.for_pretraining())
        for plan, member in zip(plans, members, strict=True)
        if plan is not None
    ]
    if plans[0] is not None:
        yield from _train_stack(pupils, replace(shape, max_iter=plans[0].steps), lane)
    with torch.no_grad():
        for member in members:
            member.model.begin(torch.from_numpy(thin(member.train, SAMPLE_ROWS).T[None]))
            member.seconds = pupils[0].seconds if pupils else 0.0
            member.end_warmup_if_due(shape)


def _train_stack(members: Sequence[Member], shape: Shape, lane: Lane) -> Waiting[None]:
    stack = Stack(sorted(join_twins(members), key=lambda member: member.recipe.optimiser), shape)
    rows = Rows(members, shape)
    title = "training" if len(members) == 1 else f"training {len(members)} models"
    with lane.arithmetic(), progress(title, "steps", shape.max_iter) as advance:
        while stack.members:
            trainer = Trainer(stack, rows, shape, lane)
            while (yield from trainer.run_until_pause()):
                advance(shape.check_interval)
            del trainer  # its recordings hold memory
            stack.release_finished()


class Trainer:
    """Trains a stack for as long as a step takes the same kernels."""

    def __init__(self, stack: Stack, rows: Rows, shape: Shape, lane: Lane) -> None:
        self.stack, self.shape, self.lane = stack, shape, lane
        self.loss = loss = QuantileLoss([member.interval for member in stack.members], shape.batchsize, stack.weights)
        self.members, self.model = stack.members, stack.model
        self.model.replan()
        footprint = shape.architecture.footprint(shape.features)
        self.chunk = rows_per_chunk(footprint, len(self.members), shape.device)
        self.batches = rows.batches(self.members, self.members[0].steps, probes=self.model.needs_probe)
        self.batch = stack.weights.new_empty(
            len(self.members), shape.features * (1 + self.model.needs_probe), shape.batchsize
        )
        self.validation = rows.validation(self.members)
        self.calibration = rows.calibration(self.members) if shape.calibration_rows else None
        # Work that needs chunks is all arithmetic, and a recording would only hold on to its memory.
        is_small = stack.weights.numel() <= MAX_RECORDED_WEIGHTS[shape.device.type]
        self.stepping, self.calibrating, self.validating = (
            Recording(lane, pays=is_small and count <= self.chunk)
            for count in (shape.batchsize, shape.calibration_rows, self.validation[0].shape[2])
        )
        # Ranking first, with no gradient, leaves a backward pass over the kept rows only. It is also the way
        # to rank on exact scores when training on estimates, and across the chunks of a large batch.
        saves_work = (
            2 * loss.weights.shape[1] < shape.batchsize
            and len(self.members) * shape.batchsize * footprint.products_per_row > SECOND_PASS_PRODUCTS
        )
        must = self.model.needs_probe or shape.batchsize > self.chunk
        self.ranks_first = not (loss.keeps_all or self.model.couples_rows) and (must or saves_work)

    def run_until_pause(self) -> Waiting[bool]:
        """Train up to the next check or the end of a warm-up. Returns whether this trainer can go on."""
        shape, clock = self.shape, self.lane.clock
        going = [member.stop_reason is None for member in self.members]
        members = list(compress(self.members, going))
        everyone = [each for member in members for each in member.with_twins]
        started = clock()
        deadline = started + len(members) * min(each.seconds_until_pause(shape) for each in everyone)
        losses: list[Tensor] = []
        for batch in islice(self.batches, min(each.steps_until_pause(shape) for each in everyone)):
            if losses and len(losses) % QUEUED_STEPS == 0:
                yield from self.lane.keep_pace()
            losses.append(self._step(batch))
            if clock() > deadline:
                break
        done = members[0].steps + len(losses)
        out_of_time = members[0].seconds + (clock() - started) / len(members) >= shape.max_train_time
        # One member's warm-up must not bring the others an extra check, or they would depend on their company.
        checks = done % shape.check_interval == 0 or done == shape.max_iter or out_of_time
        replanned = checks and (yield from self._calibrate())
        validates = checks and any(member.recipe.patience is not None for member in members)
        if validates:
            losses.append(self._validate() if replanned else self.validating.run(self._validate))
        all_losses = yield from self.lane.read(torch.stack(losses, 1))
        share = (clock() - started) / len(members)
        for member, own in zip(members, all_losses[going], strict=True):
            for each in member.with_twins:
                each.record(own[: done - each.steps], share)
                if checks:
                    each.check(float(own[-1]) if validates else None, shape)
        at_best = {each for each in everyone if each.checks_since_best == 0}
        if checks:
            self.stack.checkpoint(at_best)
        warm = {each for each in everyone if each.end_warmup_if_due(shape)}
        changed = warm | {each for each in everyone if each.stop_reason is not None}
        if parting := {member for member in members if member.twins and changed.intersection(member.with_twins)}:
            self.stack.separate_twins(parting)
        self.stack.restore(warm - at_best)
        idle = sum(member.stop_reason is not None for member in self.members)
        return not (replanned or warm or parting or idle > IDLE_SHARE[shape.device.type] * len(self.members))

    def _step(self, batch: Tensor) -> Tensor:
        """One optimiser step. Returns each member's loss."""
        self.batch.copy_(batch)
        return self.stepping.run(self._compute_step).clone()

    @torch.enable_grad()
    def _compute_step(self) -> Tensor:
        model, loss, features, batch = self.model.train(), self.loss, self.shape.features, self.batch
        if self.ranks_first:
            kept = loss.kept_rows(score_in_chunks(model, batch[:, :features], self.chunk))
            batch = batch.gather(2, kept[:, None].expand(-1, batch.shape[1], -1))
        if batch.shape[2] <= self.chunk or model.couples_rows:
            values = self._differentiate(batch, loss.weights, first=True)
        else:
            parts = zip(batch.split(self.chunk, 2), loss.weights.split(self.chunk, 1), strict=True)
            values = torch.stack([self._differentiate(*part, first=not i) for i, part in enumerate(parts)]).sum(0)
        self.stack.update()
        return values

    def _differentiate(self, x: Tensor, weights: Tensor, *, first: bool) -> Tensor:
        scores = self.model.estimate(*x.chunk(2, 1)) if self.model.needs_probe else self.model(x)
        if not (self.ranks_first or self.loss.keeps_all):
            scores = scores.gather(1, self.loss.kept_rows(scores))
        self.stack.add_gradient(scores, weights, first=first)
        return (scores.detach() * weights).sum(1)

    def _calibrate(self) -> Waiting[bool]:
        """Calibrate the model until it is settled. Returns whether that has outdated the recordings."""
        replanned = False
        while self.calibration is not None:
            unsettled = self._compute_calibration() if replanned else self.calibrating.run(self._compute_calibration)
            if not (len(unsettled) and (yield from self.lane.read(unsettled)).any()):
                break
            replanned |= self.model.replan()
        return replanned

    @torch.no_grad()
    def _compute_calibration(self) -> Tensor:
        assert self.calibration is not None
        unsettled = self.model.train().calibrate(self.calibration)
        return torch.stack(unsettled) if unsettled else self.batch[:0]

    def _validate(self) -> Tensor:
        """Each member's validation loss."""
        x, padding, weights = self.validation
        scores = score_in_chunks(self.model.eval().validate, x, self.chunk)
        scores = scores.nan_to_num(-OVERFLOW, -OVERFLOW, -OVERFLOW).masked_fill(padding, OVERFLOW)
        ranked = scores.sort().values if any(member.stop_on != LIKELIHOOD for member in self.members) else scores
        return -(ranked * weights).sum(1)


def score_in_chunks(model: Callable[[Tensor], Tensor], x: Tensor, chunk: int) -> Tensor:
    with torch.no_grad():
        return model(x) if x.shape[2] <= chunk else torch.cat([model(part) for part in x.split(chunk, 2)], 1)
