"""Helpers that run small studies, in this process or as a command, and read their results."""

import csv
import json
import subprocess
import sys
import time
from pathlib import Path

import psutil

import qablate

STAIRS = "tests.experiments.toys:Stairs-v0"
SCRIPTED_AGENT = "tests.experiments.toys:ScriptedAgent"
ROOT = Path(__file__).parents[2]

BASE_MANIFEST = {
    "name": "small",
    "envs": ["CartPole-v1"],
    "seeds": 2,
    "budget": {"steps": 60},
    "evaluation": {"points": 3, "episodes": 2, "final_episodes": 3},
    "agent": {"kind": "random"},
}


def write_manifest(directory, **changes):
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / "manifest.yaml"
    path.write_text(json.dumps(BASE_MANIFEST | changes))
    return path


def run_study(directory, workers=0, analyse=False, eager=True, device="cpu", **changes):
    """Run BASE_MANIFEST with `changes`, and return the result directory, `directory`/out."""
    manifest = write_manifest(directory, **changes)
    options = {"workers": workers, "analyse": analyse, "eager": eager, "device": device}
    return qablate.run(manifest, directory / "out", **options)


def make_stairs_envs(**kwargs):
    return {"Stairs": {"id": STAIRS, "kwargs": kwargs}}


def read_rows(out, name="runs.csv", **filters):
    with (out / name).open(encoding="utf-8", newline="") as file:
        table = list(csv.DictReader(file))
    return [row for row in table if all(row[key] == str(value) for key, value in filters.items())]


def read_column(out, file, column, **filters):
    return [row[column] for row in read_rows(out, file, **filters)]


def read_tables(out):
    paths = [out / "runs.csv", out / "curves.csv", *out.glob("details/*")]
    return {path.name: path.read_bytes() for path in paths}


def get_result_mtimes(out):
    """Return the modification time of each finished run's result.json, by path."""
    return {path: path.stat().st_mtime_ns for path in out.glob("work/runs/*/*/result.json")}


def build_command(*arguments):
    # -P keeps the working directory off sys.path, as the installed command does.
    return [sys.executable, "-P", "-m", "qablate", *map(str, arguments)]


def run_command(*arguments, **options):
    return subprocess.run(build_command(*arguments), capture_output=True, text=True, **options)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
