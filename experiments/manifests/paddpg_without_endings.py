"""PA-DDPG with the termination bug of its published code, for the hybrid-benchmark study."""

import numpy as np

from qablate.agents.paddpg import PADDPG
from qablate.task import Mask, Step


class PADDPGWithoutEndings(PADDPG):
    """Treats termination as truncation, so the critic bootstraps from terminal states."""

    def observe(self, step: Step, active: Mask, next_action_masks: Mask | None = None) -> None:
        done = step.terminated | step.truncated
        step = step._replace(terminated=np.zeros_like(done), truncated=done)
        super().observe(step, active, next_action_masks)
