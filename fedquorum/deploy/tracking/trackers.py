"""TensorBoard and MLflow behind one interface. Each is asked how far it has come."""

import os
import time
from collections.abc import Callable, Mapping
from typing import Protocol

from fedquorum.node.folder import RunFolder

IN_EVERY_ROUND = "updates"


class Tracker(Protocol):
    def last_round(self) -> int: ...
    def log(self, round_number: int, figures: Mapping[str, float]) -> None: ...
    def close(self, status: str) -> None: ...


class TensorBoard:
    def __init__(self, run: RunFolder) -> None:
        from tensorboard.summary import Writer

        self._folder = str(run.path / "tensorboard")
        self._writer = Writer(self._folder)

    def last_round(self) -> int:
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

        # The last value of a series is always among those kept.
        events = EventAccumulator(self._folder, {"tensors": 1}).Reload()
        known = IN_EVERY_ROUND in events.Tags()["tensors"]
        return int(events.Tensors(IN_EVERY_ROUND)[-1].step) if known else 0

    def log(self, round_number: int, figures: Mapping[str, float]) -> None:
        for name, value in figures.items():
            self._writer.add_scalar(name, value, round_number)
        self._writer.flush()

    def close(self, status: str) -> None:
        self._writer.close()


class MLflow:
    def __init__(self, run: RunFolder) -> None:
        # MLflow reads these when it is imported.
        os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", DO_NOT_TRACK="true")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
        from mlflow import MlflowClient

        if not (uri := os.environ.get("MLFLOW_TRACKING_URI")):
            # A relative path needs no escaping, and keeps MLflow's other folders here too.
            os.chdir(run.path)
            uri = "sqlite:///mlflow.db"
        self._client = client = MlflowClient(uri)
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "fedquorum"
        known = client.get_experiment_by_name(name)
        experiment = known.experiment_id if known else client.create_experiment(name)
        genesis = run.spec.genesis
        party = str(run.nodes()[0].index) if genesis.hosts else "all"
        tags = {"genesis": run.spec.hash, "party": party}
        same = " and ".join(f"tags.{key} = '{value}'" for key, value in tags.items())
        found = client.search_runs([experiment], same, max_results=1)
        entry = found[0] if found else client.create_run(experiment, None, tags, run.path.name)
        self._id = entry.info.run_id
        client.update_run(self._id, "RUNNING")
        client.log_param(self._id, "strategy", genesis.strategy)
        client.log_param(self._id, "nodes", len(genesis.members))
        client.log_param(self._id, "seed", genesis.seed)

    def last_round(self) -> int:
        history = self._client.get_metric_history(self._id, IN_EVERY_ROUND)
        return int(max((metric.step for metric in history), default=0))

    def log(self, round_number: int, figures: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        now = time.time_ns() // 10**6
        metrics = [Metric(name, value, now, round_number) for name, value in figures.items()]
        self._client.log_batch(self._id, metrics, synchronous=True)

    def close(self, status: str) -> None:
        self._client.set_terminated(self._id, status)


TRACKERS: Mapping[str, Callable[[RunFolder], Tracker]] = {
    "tensorboard": TensorBoard,
    "mlflow": MLflow,
}
