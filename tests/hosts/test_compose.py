"""docker-compose.yml, without Docker: its own commands run in network namespaces."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.hosts import PATIENCE, QUICK_NETWORK, height_of, last_block, wait_for

pytestmark = pytest.mark.long

ROOT = Path(__file__).parents[2]
HOME = "/home/fedquorum"
ROUNDS = 6


@pytest.fixture(scope="module")
def services():
    if not shutil.which("docker-compose"):
        pytest.skip("docker-compose is not installed")
    command = ["docker-compose", "-f", ROOT / "docker-compose.yml", "config", "--format", "json"]
    return json.loads(subprocess.check_output(command))["services"]


def doing(services, command):
    return [name for name, service in services.items() if service["command"][0] == command]


def mounted_at(service, folder):
    return [each["source"] for each in service["volumes"] if each["target"] == f"{HOME}/{folder}"]


def test_each_key_is_in_one_partys_volume(services):
    nodes = doing(services, "node")
    assert Counter(name.partition("-")[0] for name in nodes) == {"validator": 4, "device": 3}
    for name in nodes:
        (volume,) = mounted_at(services[name], "keys")
        mounting = {
            other
            for other, service in services.items()
            if any(each["source"] == volume for each in service["volumes"])
        }
        assert mounting == {name, f"keygen-{name}"}
        assert services[name]["healthcheck"]["test"][0] == "CMD"
    assert not any("ports" in service or "user" in service for service in services.values())


def test_the_image_runs_as_a_user_who_owns_every_mount_point(services):
    lines = (ROOT / "Dockerfile").read_text().splitlines()
    as_user = lines[lines.index("USER 10001") + 1 :]
    assert f"WORKDIR {HOME}" in as_user
    made = {word for line in as_user if line.startswith("RUN mkdir") for word in line.split()}
    mounts = [each for service in services.values() for each in service["volumes"]]
    assert {Path(each["target"]).name for each in mounts if each["type"] == "volume"} <= made
    admitted = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines()}
    copied = {word for line in lines if line.startswith("COPY") for word in line.split()[1:-1]}
    assert copied <= admitted


def ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True)


class Containers:
    """A home folder for each service, and namespaces on a switch that can be cut in two."""

    def __init__(self, services, root, stack):
        self._services, self._root, self._stack = services, root, stack
        self._switch = self._add_namespace("switch")
        for bridge in ("whole", "apart"):
            ip("-n", self._switch, "link", "add", "name", bridge, "up", "type", "bridge")
        self._ports, hosts = {}, ["127.0.0.1 localhost"]
        for number, (name, service) in enumerate(services.items(), 1):
            self._mount(name, service["volumes"])
            if service.get("network_mode") != "none":
                space = self._add_namespace(name)
                ip("-n", space, "link", "set", "lo", "up")
                port = self._ports[name] = f"port{number}"
                pair = ["type", "veth", "peer", "name", "eth0", "netns", space]
                ip("-n", self._switch, "link", "add", "name", port, "up", *pair)
                ip("-n", space, "address", "add", f"10.77.0.{number}/24", "dev", "eth0")
                ip("-n", space, "link", "set", "eth0", "up")
                hosts.append(f"10.77.0.{number} {name}")
        (root / "hosts").write_text("\n".join(hosts) + "\n")
        self.plug(self._ports, "whole")

    def _add_namespace(self, name):
        ip("netns", "add", space := f"fedquorum-{os.getpid()}-{name}")
        self._stack.callback(ip, "netns", "delete", space)
        return space

    def _mount(self, name, volumes):
        (self._root / name).mkdir()
        for volume in volumes:
            source = self._root / "volumes" / Path(volume["source"]).name
            if volume["type"] == "volume":
                source.mkdir(exist_ok=True)
            (self._root / name / Path(volume["target"]).relative_to(HOME)).symlink_to(source)

    def plug(self, names, bridge):
        for name in names:
            ip("-n", self._switch, "link", "set", self._ports[name], "master", bridge)

    def _execute(self, name, words, **options):
        # `ip netns exec` gives the command mounts of its own, so nobody else sees these names.
        script = 'mount --bind "$0" /etc/hosts && exec "$@"'
        inside = ["ip", "netns", "exec", f"fedquorum-{os.getpid()}-{name}"]
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        process = subprocess.Popen(
            [*inside, "sh", "-c", script, self._root / "hosts", *words],
            cwd=self._root / name,
            env={"PATH": path, "HOME": self._root / name},
            **options,
        )
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process

    def start(self, names):
        started = []
        for name in names:
            with (self._root / f"{name}.log").open("wb") as log:
                words = ["fedquorum", *self._services[name]["command"]]
                started.append(self._execute(name, words, stdout=log, stderr=log))
        return started

    def is_healthy(self, name):
        words = self._services[name]["healthcheck"]["test"][1:]
        return self._execute(name, words, stderr=subprocess.DEVNULL).wait(PATIENCE) == 0

    def log(self, name):
        return (self._root / f"{name}.log").read_text()

    def logs(self):
        return "\n".join(f"{path}\n{path.read_text()}" for path in self._root.glob("*.log"))

    def finish(self, processes):
        wait_for(lambda: all(process.poll() is not None for process in processes), self.logs)
        assert [process.returncode for process in processes] == [0] * len(processes), self.logs()


@pytest.fixture
def containers(services, tmp_path):
    if os.geteuid() != 0 or not shutil.which("ip"):
        pytest.skip("network namespaces need root and iproute2")
    # The shipped config, with fewer rounds, which are paced so that the cut comes before the end.
    config = (ROOT / "deploy" / "fedquorum.toml").read_text()
    config = config.replace("rounds = 20", f"rounds = {ROUNDS}")
    (tmp_path / "volumes").mkdir()
    (tmp_path / "volumes" / "fedquorum.toml").write_text(
        f"{config}{QUICK_NETWORK}[resources]\ncompute_pool = 40000\n"
    )
    with ExitStack() as stack:
        try:
            made = Containers(services, tmp_path, stack)
        except subprocess.CalledProcessError as error:
            if b"not permitted" not in error.stderr:
                raise
            pytest.skip("this root may not make network namespaces")
        yield made


def test_the_services_survive_a_partition(services, containers, start, tmp_path):
    # These have no network, so they can be forked, which spares each the import of PyTorch.
    for name in doing(services, "keygen") + doing(services, "genesis"):
        start(tmp_path / name, *services[name]["command"]).finish()
    nodes = doing(services, "node")
    assert not any(map(containers.is_healthy, ("validator-0", "device-0")))

    def heights():
        return [height_of(tmp_path / f"validator-{index}" / "run") for index in range(4)]

    running = containers.start(nodes)
    wait_for(lambda: min(heights()) >= 2 or any(node.poll() for node in running), containers.logs)
    assert min(heights()) >= 2, containers.logs()
    cut_off = ["validator-2", "validator-3", "device-2"]
    containers.plug(cut_off, "apart")
    stalled = "; no block can commit until more validators are back"
    for name, missing in {
        "validator-0": "validator-2, validator-3, device-2",
        "validator-3": "validator-0, validator-1, device-0, device-1",
    }.items():
        told = f"nothing is heard from {missing}{stalled}"
        wait_for(lambda name=name, told=told: told in containers.log(name), containers.logs)
    stuck = max(heights())
    assert all(map(containers.is_healthy, ("validator-0", "device-0")))
    # Long enough for two leaders to time out.
    time.sleep(3)
    assert max(heights()) == stuck < 2 * ROUNDS

    containers.plug(cut_off, "whole")
    containers.finish(running)
    blocks = [last_block(tmp_path / name / "run") for name in nodes]
    assert {(block.height, block.digest) for block in blocks} == {(2 * ROUNDS, blocks[0].digest)}
    assert "Traceback" not in containers.logs()
