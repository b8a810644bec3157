"""The one trainer: objectives take turns on one model under a schedule, inside Keras's `fit`."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from typing import Any

import keras
import tensorflow as tf

from xlnet_ernie.checkpoints.store import State
from xlnet_ernie.errors import UserError
from xlnet_ernie.training.callbacks import EpochLoss, check_rate_is_settable
from xlnet_ernie.training.keras_hooks import Logs, OneDevice, fit_steps, skip_symbolic_build
from xlnet_ernie.training.replicas import Replicas
from xlnet_ernie.training.resuming import Checkpoints, Plan, check_loss
from xlnet_ernie.training.schedule import Schedule
from xlnet_ernie.training.update import Update

BATCHES_AHEAD = 4


class ReplicatedModel(keras.Model):
    """A model that can be trained under any strategy.

    Keras's loop sees one device and global batches. Objectives deal those out to `replicas`.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.replicas = Replicas()
        skip_symbolic_build(self)

    @property
    def is_chief(self) -> bool:
        """Whether this process is the one that writes files. Without several workers, it is."""
        return self.replicas.is_chief

    @property
    def distribute_strategy(self) -> Any:
        """For Keras alone. The real one is `replicas.strategy`."""
        self._check_scope()
        return OneDevice() if self.replicas.distributed else tf.distribute.get_strategy()

    def compile(self, optimizer: Any, **kwargs: Any) -> None:
        self._check_scope()
        replicas = self.replicas
        replicas.check(self.dtype_policy.name)
        with replicas.strategy.scope():
            optimizer = keras.optimizers.get(optimizer)
            if replicas.distributed and optimizer is not None:
                if not replicas.strategy.extended.variable_created_in_scope(optimizer.variables[0].value):
                    raise UserError("this optimizer was made outside the strategy's scope: make it inside")
                if optimizer.gradient_accumulation_steps:
                    raise UserError("gradient_accumulation_steps fails under a strategy: use `accumulate`")
            super().compile(optimizer, **kwargs)

    def build_optimizer(self) -> None:
        """For all the weights, since a step may reach only some."""
        if not self.optimizer.built:
            with self.replicas.strategy.scope():
                self.optimizer.build(self.trainable_variables)

    def _check_scope(self) -> None:
        if tf.distribute.has_strategy() and tf.distribute.get_strategy() is not self.replicas.strategy:
            raise UserError("this model was made outside the strategy's scope: make it inside")


class Objective:
    """Something for a model to learn: where its batches come from, and their loss.

    Its steps move the weights of `layers` and no others, so an idle head gets no decay and no momentum.
    With `static` shapes, or `xla`, its step is traced again for each new shape.
    """

    logs_epoch_means = False  # whether `train` gives Keras's means so far, and not the batch's own loss

    def __init__(
        self, model: ReplicatedModel, name: str, layers: Sequence[keras.Layer], static: bool, xla: bool
    ) -> None:
        self.model, self.name, self.replicas = model, name, model.replicas
        self._updates = cache(
            lambda optimizer: Update(self.replicas, optimizer, layers, self.loss, static, xla)
        )

    def batch(self, step: int) -> Any:
        """This objective's batch number `step`. It is made ahead of time, on another thread."""
        raise NotImplementedError

    def train(self, batch: Any) -> Logs:
        """Cut the batch into parts, give them to `update`, and return the logs, with the batch's `loss`."""
        raise NotImplementedError

    def loss(self, *part: Any) -> tuple[tf.Tensor, Any]:
        """On a replica: a part's share of the global batch's loss, and what `train` wants back."""
        raise NotImplementedError

    @property
    def update(self) -> Update:
        self.model.build_optimizer()
        return self._updates(self.model.optimizer)

    def settings(self) -> dict[str, Any]:
        """JSON values that must be the same for a run to resume."""
        return {}

    def get_state(self) -> State:
        """What one step hands to the next, other than weights."""
        return {}

    def set_state(self, state: State) -> None:
        pass


class Trainer:
    """Trains a compiled model on `objectives`, whose names are the tasks of `schedule`."""

    early_stop_is_final = True  # a checkpoint of a `fit` that a callback stopped is not trained further

    def __init__(self, model: ReplicatedModel, objectives: Sequence[Objective], schedule: Schedule) -> None:
        self.model, self.schedule = model, schedule
        self.objectives = {objective.name: objective for objective in objectives}
        if missing := set(schedule.tasks) - set(self.objectives):
            raise UserError(f"the schedule has steps for {min(missing)}, which is none of the objectives")
        self.step = 0
        self.seconds_waited = 0.0  # for input
        self._thread = ThreadPoolExecutor(1, "batches")
        self._coming: dict[int, Future[Any]] = {}

    def fit(
        self,
        per_epoch: int,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        checkpoints: Checkpoints | None = None,
        settings: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> keras.callbacks.History:
        """Take the steps that are left, in epochs of `per_epoch`. `options` are those of Keras's `fit`.

        With `checkpoints` it goes on from the newest, if that has the same `settings` and objectives.
        """
        model, total, callbacks = self.model, self.schedule.steps, list(callbacks)
        check_rate_is_settable(model.optimizer, callbacks)
        model.build_optimizer()
        callbacks.insert(0, epoch_loss := EpochLoss())

        def advance() -> Logs:
            objective = self.objectives[self.schedule.turn(self.step).task]
            logs = self.advance()
            epoch_loss.add(logs, objective.logs_epoch_means)
            if self.step == total:  # the last epoch may be short
                model.stop_training = True
            return logs

        with ExitStack() as stack:
            if checkpoints is not None:
                plan = Plan(
                    self.schedule, self.step, per_epoch, {**(settings or {}), **self.settings()}, self
                )
                keeper = stack.enter_context(checkpoints.resumed(model, model.replicas, plan, callbacks))
                self.step = keeper.step
                total = self.step if keeper.had_ended and self.early_stop_is_final else total
                callbacks.append(keeper)
            return fit_steps(model, advance, range(self.step, total), per_epoch, callbacks, **options)

    def advance(self) -> Logs:
        """Take the next step."""
        started, schedule = time.perf_counter(), self.schedule
        for ahead in range(self.step, min(self.step + BATCHES_AHEAD, schedule.steps)):
            if ahead not in self._coming:
                name, own_step = schedule.turn(ahead)
                self._coming[ahead] = self._thread.submit(self.objectives[name].batch, own_step)
        batch = self._coming.pop(self.step).result()
        self.seconds_waited += time.perf_counter() - started

        name = schedule.turn(self.step).task
        logs = self.objectives[name].train(batch)
        self.step += 1
        check_loss(float(logs["loss"]), name, self.step)
        return logs

    def settings(self) -> dict[str, Any]:
        each = [objective.settings() for objective in self.objectives.values()]
        plan = {"plan": self.schedule.stages, "seed of the plan": self.schedule.seed}
        return plan | {key: value for own in each for key, value in own.items()}

    def get_state(self) -> State:
        """Batches are functions of the step, so nothing is kept of the data."""
        return {
            f"{key}/{name}": value
            for name, objective in self.objectives.items()
            for key, value in objective.get_state().items()
        }

    def set_state(self, state: State) -> None:
        for name, objective in self.objectives.items():
            ending = f"/{name}"
            objective.set_state(
                {key.removesuffix(ending): x for key, x in state.items() if key.endswith(ending)}
            )
