"""The two functions that run in a worker: planning a study and training a stack.

The parent process imports this module to submit them, and must not import torch, numba or the
user's modules. Those imports are therefore inside the functions.
"""

import errno
import gc
import traceback
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from qablate.experiments.execution.failures import CodeChanged, Failure
from qablate.experiments.plan import Plan, Run, SharedRunConfig, collect_user_settings
from qablate.experiments.planning.start_up_cost import mark_as_compiled
from qablate.experiments.training.control_channel import ControlChannel
from qablate.manifest.loader import Manifest

_DISK_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
_GC_THRESHOLD_BYTES = 20 * 10**6


class PlanRequest(NamedTuple):
    """The inputs of a plan."""

    manifest: Manifest
    device: str
    eager: bool


def plan_study(request: PlanRequest) -> Plan:
    """Validate the manifest and return its plan. This imports all the code of the study."""
    from qablate.experiments.inputs.pickled_code import install_modules
    from qablate.experiments.planning.validation import build_plan

    install_modules(request.manifest.pickled_files)
    return build_plan(*request)


def train_stack(
    runs: Sequence[Run], run_config: SharedRunConfig, channel: ControlChannel
) -> Failure | None:
    """Train until every run has written its result, or until `channel` requests a pause.

    Returns a Failure if training raised an exception. CodeChanged and disk errors propagate
    instead, because no run is responsible for them.
    """
    from qablate.agents.engine.modes import configure_torch
    from qablate.experiments import plugins
    from qablate.experiments.inputs.fingerprint import fingerprint_code
    from qablate.experiments.inputs.recording import InputChangedError, InputRecorder
    from qablate.experiments.inputs.sources import select_tracked_modules
    from qablate.experiments.training.reevaluation import Reevaluator
    from qablate.experiments.training.trainer import Paused, Trainer

    configure_torch()
    if sum(run.condition.lane_bytes for run in runs) > _GC_THRESHOLD_BYTES:
        gc.collect()  # A reference cycle may still hold the previous stack's buffers.
    settings = [collect_user_settings(run.condition.setup, run_config) for run in runs]
    planned_code = runs[0].condition.code
    try:
        with plugins.extend_import_path(run_config.import_from), ExitStack() as resources:
            modules = select_tracked_modules(planned_code)
            recorder = InputRecorder(settings, modules, channel.path.parent)
            resources.enter_context(recorder.activate())
            trainer_type = Reevaluator if run_config.is_reevaluation else Trainer
            trainer = trainer_type(runs, run_config, channel, resources)
            if fingerprint_code(planned_code.roots) != planned_code:
                raise CodeChanged
            trainer.train()
        if not run_config.is_reevaluation:
            mark_as_compiled(runs, run_config.mode)
    except Paused:
        pass
    except InputChangedError as error:
        return Failure(str(error), can_restart=error.can_retry)
    except (Exception, SystemExit) as error:
        if isinstance(error, CodeChanged) or getattr(error, "errno", None) in _DISK_ERRNOS:
            raise
        return Failure(plugins.describe_exception(error), traceback.format_exc())
    return None
