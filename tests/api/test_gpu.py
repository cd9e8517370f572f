"""What PyTorch is told before a task loads. None of this needs a GPU, or shows what one does."""

import os

import pytest
import torch

from fedquorum.api.torch_setup import prepare_torch
from fedquorum.cli.main import main


@pytest.fixture(autouse=True)
def second_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    monkeypatch.setenv("PYTORCH_NVML_BASED_CUDA_CHECK", "")
    monkeypatch.delenv("PYTORCH_NVML_BASED_CUDA_CHECK")


@pytest.mark.parametrize(("device", "visible"), [("cpu", ""), ("cuda", "1")])
@pytest.mark.parametrize(
    "command", [["run"], ["simulate"], ["compare", "--workers=1"], ["compare", "--sweep=nodes=2"]]
)
def test_a_task_sees_a_gpu_only_if_the_run_uses_one(tmp_path, command, device, visible):
    task = tmp_path / "task.py"
    task.write_text(
        "from os import environ as e\n"
        "raise SystemExit((e['CUDA_VISIBLE_DEVICES'], e['PYTORCH_NVML_BASED_CUDA_CHECK']))"
    )
    words = [f"--set=task={task}", f"--set=training.device={device}", f"--out={tmp_path / 'out'}"]
    with pytest.raises(SystemExit) as seen:
        main([*command, *words])
    assert seen.value.code == (visible, "1")


@pytest.mark.parametrize(("device", "visible"), [("cpu", ""), ("CUDA", "1")])
def test_a_party_reads_its_device_from_its_own_config(tmp_path, device, visible):
    (tmp_path / "own.toml").write_text(f"[Training]\ndevice = '{device}'")
    assert main(["node", str(tmp_path / "own.toml"), f"--genesis={tmp_path / 'none'}"]) == 2
    assert os.environ["CUDA_VISIBLE_DEVICES"] == visible


@pytest.mark.skipif(not torch.version.cuda, reason="this PyTorch has no CUDA")
def test_asking_for_a_gpu_leaves_the_driver_alone(monkeypatch):
    opened = []
    monkeypatch.setattr(torch._C, "_cuda_getDeviceCount", lambda: opened.append(True) or 1)
    monkeypatch.setattr(torch.cuda, "_device_count_nvml", lambda: 1)
    assert torch.cuda.is_available() and opened.pop()
    prepare_torch(wants_gpu=True)
    assert torch.cuda.is_available() and not opened
