"""Check that the working tree produces the same CSV bytes and weights as a git revision.

Usage: python tests/baseline/compare.py REVISION
"""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
STUDY_OPTIONS = {"agents": [], "environments": ["--eager"]}


def extract_revision(revision, directory):
    command = ["git", "archive", revision, "qablate", "agents", "analysis", "envs", "experiments"]
    with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(command, cwd=ROOT))) as archive:
        archive.extractall(directory)


def train_studies(source_directory, output_directory):
    for name, options in STUDY_OPTIONS.items():
        manifest = Path(__file__).with_name(f"{name}.yaml")
        arguments = ["run", manifest, "--out", output_directory / name, "--no-analyse", *options]
        subprocess.run(
            [sys.executable, "-P", "-m", "qablate", *arguments],
            env=os.environ | {"PYTHONPATH": str(source_directory)},
            stdout=subprocess.DEVNULL,
            check=True,
        )


def read_outputs(directory):
    """Map each CSV and weight array to its bytes. Keys omit the run directory's fingerprint."""
    outputs = {}
    for path in [*directory.rglob("*.csv"), *directory.rglob("weights.npz")]:
        key = "/".join(part.rsplit("--", 1)[0] for part in path.relative_to(directory).parts)
        if path.suffix == ".csv":
            outputs[key] = path.read_bytes()
        else:
            with np.load(path) as arrays:
                outputs |= {f"{key}:{name}": array.tobytes() for name, array in arrays.items()}
    return outputs


def compare_with_revision(revision):
    with tempfile.TemporaryDirectory() as temp_name:
        source, before, after = (Path(temp_name, name) for name in ("source", "before", "after"))
        extract_revision(revision, source)
        train_studies(source, before)
        train_studies(ROOT, after)
        expected, actual = read_outputs(before), read_outputs(after)
    keys = sorted(expected.keys() | actual.keys())
    different = [key for key in keys if expected.get(key) != actual.get(key)]
    print(*different, f"{len(different)} of {len(keys)} outputs differ from {revision}.", sep="\n")
    return not different


if __name__ == "__main__":
    sys.exit(0 if compare_with_revision(sys.argv[1]) else 1)
