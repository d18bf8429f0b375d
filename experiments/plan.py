"""A validated study as picklable data, which the parent process and its workers exchange."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from qablate.agents.base import Mode
from qablate.manifest.arms import Setup
from qablate.manifest.schema import Evaluation
from qablate.result_format import EnvColumn, list_env_columns


@dataclass(frozen=True)
class CodeFingerprint:
    """A digest of the source code that determines a run's results."""

    roots: tuple[str, ...]  # the modules of the agent, environment and probes
    modules: tuple[str, ...]  # the roots, the training loop, and their transitive imports
    digest: str


class Lineage(TypedDict, total=False):
    """The parts of a run's identity that decide what a later launch can derive from the run.

    It is stored in result.json, and is empty for a run of release 0.2 or earlier.
    """

    training_settings: dict[str, Any]  # by dotted key; without metrics, variants and probes
    training_fingerprint: str  # of those settings, and of the code without the probes
    continuation_fingerprint: str  # of everything except the budget and the evaluation schedule
    column_settings: dict[str, str]  # a digest per column of a metric, variant or probe
    column_code: dict[str, str]  # a digest of the code that measures each of those columns


@dataclass(frozen=True, eq=False)
class Condition:
    """One arm on one environment. A condition and a seed define a run."""

    env: str
    arm: str
    levels: dict[str, str]
    setup: Setup
    settings: dict[str, Any]  # the agent's, with its defaults filled in
    code: CodeFingerprint
    fingerprint: str  # of the settings and code; conditions with equal values share runs
    stack_key: str  # runs with equal keys have equal shapes, and can share a stack
    estimated_seconds: float  # per run, on the reference CPU
    lane_bytes: int  # memory per run
    probe_bytes: int = 0  # memory per stack, since probes measure one lane at a time
    inputs: dict[str, str] = field(default_factory=dict)  # name -> digest, as read during planning
    package_directories: dict[str, str] = field(default_factory=dict)  # anchors of input names
    lineage: Lineage = field(default_factory=Lineage)
    action_names: tuple[str, ...] | None = None
    training_code_digest: str = ""  # set if `evaluate` found that other code trained the runs

    @property
    def label(self) -> str:
        return f"{self.arm} on {self.env}"


@dataclass(frozen=True, eq=False)
class Run:
    condition: Condition
    seed: int
    directory: Path
    source: Path | None = None  # the finished run that this one continues or re-evaluates
    source_amount: int = 0  # the steps or episodes of the budget that `source` has trained

    @property
    def estimated_seconds(self) -> float:
        """The time of the remaining training, on the reference CPU."""
        remaining_fraction = 1 - self.source_amount / self.condition.setup.budget.amount
        return self.condition.estimated_seconds * remaining_fraction

    @property
    def label(self) -> str:
        return f"{self.condition.label}, seed {self.seed}"


@dataclass(frozen=True)
class SharedRunConfig:
    """The configuration common to all runs of a study."""

    mode: Mode
    evaluation: Evaluation
    probes: dict[str, dict[str, Any]]  # settings by name, with their defaults filled in
    tensorboard: bool
    import_from: tuple[Path, ...]
    keep_checkpoints: bool = False
    is_reevaluation: bool = False  # if True, the weights of each `Run.source` are only evaluated


@dataclass(frozen=True)
class Plan:
    """The result of validating a manifest."""

    run_config: SharedRunConfig
    conditions: list[Condition]
    probe_columns: list[str]
    document: dict[str, Any]  # the manifest, with every default filled in

    @property
    def env_columns(self) -> list[EnvColumn]:
        """The columns of the metrics and evaluation variants of all conditions."""
        envs = (condition.setup.env for condition in self.conditions)
        columns = (c for env in envs for c in list_env_columns(env.metrics, env.eval_variants))
        return list(dict.fromkeys(columns))

    @property
    def measured_columns(self) -> list[str]:
        """The names of the columns that both CSVs have besides the built-in ones and factors."""
        return [*(column.name for column in self.env_columns), *self.probe_columns]


def collect_user_settings(setup: Setup, run_config: SharedRunConfig) -> dict[str, Any]:
    """Return the settings whose values can be paths to input files."""
    return {
        "kwargs": setup.env.kwargs,
        "wrappers": setup.env.wrappers,
        "eval_variants": setup.env.eval_variants,
        "agent": setup.agent,
        "probes": run_config.probes,
    }
