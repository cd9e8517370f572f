"""The job on Flower: a server and a process for each client, with fedquorum's training loop.

Usage: flower_peer.py SETTINGS [HOST:PORT [DEVICE]]. The settings are JSON, and change job.toml.
Without an address it is the server, and starts its clients itself.
"""

import json
import os
import socket
import subprocess
import sys
import time

from measuring import JOB

os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1", FLWR_LOG_LEVEL="ERROR")


def prepare(settings: dict, device: int | None):
    """A client keeps only its own shard, and the server only the test set."""
    from dataclasses import replace

    import torch

    from fedquorum.config.loading import load_config
    from fedquorum.learning.runner import ModelRunner, pin_threads
    from fedquorum.learning.samples import Samples
    from fedquorum.learning.state import layout_of
    from fedquorum.learning.task import load_task

    pin_threads()
    config = load_config(JOB, settings)
    task = load_task(config)
    source = task.test() if device is None else task.shard(device)
    samples = Samples.of(*source.batch(torch.arange(len(source))))
    task, model = replace(task, shards={}, validations=(), test_samples=samples), task.build_model()
    runner = ModelRunner(model, layout_of(model))
    empty = runner.read()
    return config, task, runner, samples, lambda arrays: replace(empty, parameters=arrays[0])


def train_with_opacus(config, model, samples) -> None:
    """With the settings of Flower's Opacus example, and the noise that the budget allows."""
    import torch
    from opacus import PrivacyEngine

    from fedquorum.scoring.accounting import noise_for

    records = torch.utils.data.TensorDataset(*samples.batch(torch.arange(len(samples))))
    loader, privacy = torch.utils.data.DataLoader(records, batch_size=32), config.privacy
    steps = len(loader)
    private, optimizer, loader = PrivacyEngine().make_private(
        module=model.train(),
        optimizer=torch.optim.SGD(model.parameters(), config.training.learning_rate, momentum=0.9),
        data_loader=loader,
        noise_multiplier=noise_for(
            privacy.epsilon, privacy.delta, 1 / steps, steps * config.rounds
        ),
        max_grad_norm=1.0,
    )
    for inputs, labels in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(private(inputs), labels).backward()
        optimizer.step()
    private.to_standard_module()


def run_client(settings: dict, address: str, device: int) -> None:
    import flwr

    from fedquorum.learning.batches import Schedule
    from fedquorum.learning.local_training import LocalTraining

    config, task, runner, samples, weights_of = prepare(settings, device)
    schedule = Schedule.of(len(samples), config.training)

    class Client(flwr.client.NumPyClient):
        def fit(self, arrays, instructions):
            seed = instructions["round"] * config.nodes + device
            if config.privacy.epsilon:
                runner.load(weights_of(arrays))
                train_with_opacus(config, runner.model, samples)
            else:
                job = LocalTraining(runner, task, config.training, samples, schedule, seed)
                job.descend(weights_of(arrays))
            return [runner.read().parameters], len(samples), {}

    # Flower would back off for seconds from a server that is not up yet.
    host, port = address.split(":")
    while True:
        with socket.socket() as probe:
            if not probe.connect_ex((host, int(port))):
                break
        time.sleep(0.05)
    flwr.client.start_client(server_address=address, client=Client().to_client())


def run_server(settings: dict, address: str) -> None:
    import flwr

    from fedquorum.learning.evaluation import figures_of

    config, task, runner, test, weights_of = prepare(settings, None)

    def evaluate(number, arrays, _):
        if not number:
            return None
        answers = runner.answers(weights_of(arrays), runner.pieces(test))
        metrics = figures_of(answers, task.kind, task.loss)
        print(f"round {number} accuracy {metrics['accuracy']:.2%}", flush=True)
        return metrics["loss"], {}

    strategy = flwr.server.strategy.FedAvg(
        fraction_evaluate=0,
        min_fit_clients=config.nodes,
        min_available_clients=config.nodes,
        accept_failures=False,
        evaluate_fn=evaluate,
        on_fit_config_fn=lambda number: {"round": number},
        initial_parameters=flwr.common.ndarrays_to_parameters([runner.read().parameters]),
    )
    rounds = flwr.server.ServerConfig(config.rounds)
    flwr.server.start_server(server_address=address, config=rounds, strategy=strategy)


def main(text: str, address: str = "", device: str = "") -> None:
    settings, clients = json.loads(text), []
    if device:
        run_client(settings, address, int(device))
        return
    if not address:
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        command = [sys.executable, "-Wignore", __file__, text, address]
        clients = [subprocess.Popen([*command, str(each)]) for each in range(settings["nodes"])]
    try:
        run_server(settings, address)
    finally:
        for process in clients:
            process.kill()
            process.wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
