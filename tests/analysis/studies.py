"""Writes synthetic result directories for tests."""

import csv

import numpy as np

from qablate.analysis.inference.verdicts import verify
from qablate.manifest.loader import read_manifest
from qablate.manifest.yaml_io import dump_yaml
from qablate.result_format import escape_cell

SPECIAL_NAMES = [
    "NA",
    "1",
    "=x",
    "a/b, c",
    "$x^2$ & 50% #1",
    "双重 DQN",
    "<img src=x onerror=alert(1)>",
    "_[b]|*c*",
    "[red]../../up",
    "a very long arm name that is wider than any table column or figure legend",
]


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(rows[0])
        for row in rows:
            writer.writerow(escape_cell(v) if isinstance(v, str) else v for v in row.values())


def write_manifest(directory, **manifest_fields):
    directory.mkdir(parents=True, exist_ok=True)
    claims = [
        {"id": f"c{index}", "metric": "eval_return", **claim}
        for index, claim in enumerate(manifest_fields.pop("claims", []))
    ]
    base = {"name": "toy", "envs": ["E"], "budget": {"steps": 1000}, "agent": {"kind": "dqn"}}
    (directory / "study.yaml").write_text(
        dump_yaml(base | manifest_fields | {"claims": claims}), "utf-8"
    )
    return read_manifest(directory / "study.yaml")


def write_scored_study(directory, scores, *claims, column="eval_return", **manifest_fields):
    """Write a study of `scores[arm][seed]`, in which None is a diverged run.

    An arm's scores are a list for seeds 0, 1, ..., or a mapping from seed to score.
    """
    manifest_fields.setdefault("seeds", max(map(len, scores.values())))
    if "factors" not in manifest_fields:
        manifest_fields.setdefault("arms", {arm: {} for arm in scores})
    claims = [{"metric": column, **({"expect": c} if isinstance(c, str) else c)} for c in claims]
    write_manifest(directory, claims=claims, **manifest_fields)
    rows = [
        {
            "env": "E",
            "arm": arm,
            "seed": seed,
            "status": "diverged" if value is None else "done",
            column: value,
        }
        for arm, values in scores.items()
        for seed, value in (values.items() if isinstance(values, dict) else enumerate(values))
    ]
    write_csv(directory / "runs.csv", rows)
    return directory


def verify_claim(directory, scores, claim, **manifest_fields):
    (verdict,) = verify(write_scored_study(directory, scores, claim, **manifest_fields))
    return verdict


def verify_imported_claim(directory, scores, claim, **manifest_fields):
    """Like `verify_claim`, but for an imported study, whose arms may have different seeds."""
    (directory / "provenance.json").write_text('{"imported": []}')
    return verify_claim(directory, scores, claim, **manifest_fields)


def write_curve_study(directory, curves, *claims):
    """Write a study of `curves[arm][seed]`, each a list of returns at steps 100, 200, ..."""
    write_scored_study(
        directory, {arm: [run[-1] for run in runs] for arm, runs in curves.items()}, *claims
    )
    rows = [
        {"env": "E", "arm": arm, "seed": seed, "step": 100 * point, "eval_return": value}
        for arm, runs in curves.items()
        for seed, run in enumerate(runs)
        for point, value in enumerate(run, 1)
    ]
    write_csv(directory / "curves.csv", rows)
    return directory


def write_trained_study(directory, points=10, diverged=(), **manifest_fields):
    """Write a study with noisy learning curves, in which later arms learn faster.

    `diverged` contains (arm index, seed) pairs.
    """
    manifest = write_manifest(directory, **manifest_fields)
    rng = np.random.default_rng(1000)
    runs, curves = [], []
    steps = np.arange(1, points + 1) * manifest.budget.amount // points
    for env_index, env in enumerate(manifest.envs):
        for arm_index, arm in enumerate(manifest.arms):
            for seed in manifest.seeds:
                rate = (1 + 2 * arm_index / len(manifest.arms)) * rng.lognormal(0, 0.25)
                shape = 1 - np.exp(-rate * steps / steps[-1]) + rng.normal(0, 0.04, points)
                returns = (shape * 500**env_index).round(6).tolist()
                episodes = np.cumsum(rng.integers(5, 15, points)).tolist()
                is_diverged = (arm_index, seed) in diverged
                key = {"env": env, "arm": arm.name, "seed": seed}
                for index in range(points // 2 if is_diverged else points):
                    row = {
                        "step": int(steps[index]),
                        "episode": episodes[index],
                        "train_return": round(0.9 * returns[index], 6),
                        "eval_return": returns[index],
                    }
                    curves.append(key | row)
                status = {
                    "status": "diverged" if is_diverged else "done",
                    "steps": curves[-1]["step"],
                }
                scores = {"eval_auc": round(np.mean(returns), 6), "eval_return": returns[-1]}
                runs.append(key | status | (dict.fromkeys(scores) if is_diverged else scores))
    write_csv(directory / "runs.csv", runs)
    write_csv(directory / "curves.csv", curves)
    return directory
