"""The job on Flower: a server and a process for each client, with fedquorum's training loop.

Usage: flower_peer.py MNIST ROUNDS. It starts its clients itself.
"""

import os
import socket
import subprocess
import sys
import time

from measuring import JOB

HOST, CLIENTS = "127.0.0.1", 10
os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1", FLWR_LOG_LEVEL="ERROR")


def prepare(mnist: str, device: int | None):
    """A client keeps only its own shard, and the server only the test set."""
    from dataclasses import replace

    import torch

    from fedquorum.config.loading import load_config
    from fedquorum.learning.runner import ModelRunner, pin_threads
    from fedquorum.learning.samples import Samples
    from fedquorum.learning.state import layout_of
    from fedquorum.learning.task import load_task

    pin_threads()
    config = load_config(JOB, {"data.path": mnist})
    task = load_task(config)
    source = task.test() if device is None else task.shard(device)
    samples = Samples.of(*source.batch(torch.arange(len(source))))
    task, model = replace(task, shards={}, validations=(), test_samples=samples), task.build_model()
    runner = ModelRunner(model, layout_of(model))
    empty = runner.read()
    return config, task, runner, samples, lambda arrays: replace(empty, parameters=arrays[0])


def run_client(mnist: str, port: int, device: int) -> None:
    import flwr

    from fedquorum.learning.batches import Schedule
    from fedquorum.learning.local_training import LocalTraining

    config, task, runner, samples, weights_of = prepare(mnist, device)
    schedule = Schedule.of(len(samples), config.training)

    class Client(flwr.client.NumPyClient):
        def fit(self, arrays, instructions):
            seed = instructions["round"] * CLIENTS + device
            LocalTraining(runner, task, config.training, samples, schedule, seed).descend(
                weights_of(arrays)
            )
            return [runner.read().parameters], len(samples), {}

    # Flower would back off for seconds from a server that is not up yet.
    while True:
        with socket.socket() as probe:
            if not probe.connect_ex((HOST, port)):
                break
        time.sleep(0.05)
    flwr.client.start_client(server_address=f"{HOST}:{port}", client=Client().to_client())


def run_server(mnist: str, port: int, rounds: int) -> None:
    import flwr

    from fedquorum.learning.evaluation import metrics_of

    _, task, runner, test, weights_of = prepare(mnist, None)

    def evaluate(number, arrays, _):
        if not number:
            return None
        metrics = metrics_of(
            task, runner.outputs(weights_of(arrays), runner.inputs(test)), test.targets
        )
        print(f"round {number} accuracy {metrics['accuracy']:.2%}", flush=True)
        return metrics["loss"], {}

    strategy = flwr.server.strategy.FedAvg(
        fraction_evaluate=0,
        min_fit_clients=CLIENTS,
        min_available_clients=CLIENTS,
        accept_failures=False,
        evaluate_fn=evaluate,
        on_fit_config_fn=lambda number: {"round": number},
        initial_parameters=flwr.common.ndarrays_to_parameters([runner.read().parameters]),
    )
    settings = flwr.server.ServerConfig(rounds)
    flwr.server.start_server(server_address=f"{HOST}:{port}", config=settings, strategy=strategy)


def main(mnist: str, rounds: str, *client: str) -> None:
    if client:
        run_client(mnist, *map(int, client))
        return
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, __file__, mnist, rounds, str(port)]
    clients = [subprocess.Popen([*command, str(device)]) for device in range(CLIENTS)]
    try:
        run_server(mnist, port, int(rounds))
    finally:
        for process in clients:
            process.kill()
            process.wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
