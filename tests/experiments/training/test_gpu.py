"""`--device cuda`: provenance, dry runs and output_directory-of-memory handling."""

import json

import pytest
import torch

import qablate
from tests.experiments.studies import read_column, run_command, run_study, write_manifest

pytestmark = pytest.mark.cuda

DQN = {"kind": "dqn", "hidden": [8], "batch_size": 4, "learning_starts": 10}


def test_the_command_prints_no_warning_and_records_the_gpu_and_worker_count(tmp_path):
    manifest, output_directory = write_manifest(tmp_path, agent=DQN), tmp_path / "out"
    process = run_command(
        "run", manifest, "--out", output_directory, "--device", "cuda", "--workers", 2
    )
    assert process.returncode == 0, process.stderr
    assert "Warning" not in process.stderr
    provenance = json.loads((output_directory / "provenance.json").read_text())
    assert provenance["launches"][0]["workers"] == 2
    assert provenance["arms"][0]["processor"].endswith(f"with {torch.cuda.get_device_name()}")
    reproduction = run_command("reproduce", output_directory, "--device", "cuda")
    assert "CUDA training is not bitwise reproducible" in reproduction.stdout + reproduction.stderr


def test_a_dry_run_prints_no_time_estimate_for_a_gpu(tmp_path, capsys):
    qablate.run(write_manifest(tmp_path), tmp_path / "out", workers=0, device="cuda", dry_run=True)
    printed = capsys.readouterr().output_directory
    assert "not estimated for a GPU" in printed
    assert "would take" not in printed


def test_a_stack_too_large_for_the_gpu_is_split(tmp_path):
    # A lane's weights, target and moments take 67 MB, so that 16 lanes cannot fit in 1 GB.
    agent = DQN | {"hidden": [2048, 2048]}
    torch.cuda.set_per_process_memory_fraction(1e9 / torch.cuda.mem_get_info()[1])
    try:
        output_directory = run_study(tmp_path, eager=False, device="cuda", agent=agent, seeds=16)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert read_column(output_directory, "runs.csv", "status") == ["done"] * 16
