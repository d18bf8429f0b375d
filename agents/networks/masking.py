"""Action masks in torch code.

`masks` is boolean and has the shape of `values`. On a task without masks its last axis is empty,
and these functions then add no operation to a traced graph.
"""

import torch
from torch import Tensor

# Finite, and with a finite square, so that a probability of 0 times this value is 0 and not NaN.
MASKED_VALUE = -1e18


def mask_values(values: Tensor, masks: Tensor) -> Tensor:
    """Replace the `values` [..., K] of invalid actions with MASKED_VALUE."""
    return torch.where(masks, values, MASKED_VALUE) if masks.shape[-1] else values


def select_best_action(values: Tensor, masks: Tensor) -> Tensor:
    """The valid action with the largest of `values` [..., K], even if those are not finite."""
    if masks.shape[-1]:
        values = torch.where(values > MASKED_VALUE, values, MASKED_VALUE)
        values = torch.where(masks, values, -torch.inf)
    return values.argmax(-1)
