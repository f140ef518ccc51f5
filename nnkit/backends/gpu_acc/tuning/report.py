"""What the tuner did, as the plain data of a workload's artifact."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from nnkit.backends.gpu_acc.kernel import Schedule
from nnkit.backends.gpu_acc.task import Task
from nnkit.backends.gpu_acc.tuning.tuner import Decision, Tuner


def report(tuner: Tuner, tasks: Sequence[Task]) -> list[dict[str, Any]]:
    """A record for each launch whose schedule came from tuning, now or earlier."""
    return [_record(task, decision) for task in tasks if (decision := tuner.decision(task))]


def _record(task: Task, decision: Decision) -> dict[str, Any]:
    entry = decision.entry
    main_layer = max(task.layers, key=lambda layer: layer.attributes.count_operations(layer.operands))
    return {
        "key": entry.key,
        "shape": entry.key.shape,
        "layer": main_layer.name,
        "schedule": _describe(decision.schedule),
        "is_default": decision.schedule == task.default,
        "default_ms": entry.default_ms,
        "tuned_ms": entry.tuned_ms,
        "level": entry.level,
        "origin": decision.origin,
        "trials": [vars(trial) | {"schedule": _describe(trial.schedule)} for trial in decision.trials],
    }


def _describe(schedule: Schedule) -> str:
    """Leaves out the fields that have their neutral value."""

    def text(value: Any) -> str:
        return "x".join(map(str, value)) if isinstance(value, tuple) else str(value)

    values = ((field, getattr(schedule, field.name)) for field in dataclasses.fields(schedule))
    return " ".join(f"{field.name}={text(value)}" for field, value in values if value != field.default)
