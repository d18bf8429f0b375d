"""Running sums of the training metrics that `Agent.statistics` reports."""

import torch
from torch import Tensor

from qablate.task import Floats


def init_metric_sums() -> Tensor:
    """[3]: the update count, the sum of losses, and the sum of mean value estimates."""
    return torch.zeros(3, dtype=torch.float64)


def accumulate_metrics(metric_sums: Tensor, loss: Tensor, values: Tensor) -> Tensor:
    return metric_sums + torch.stack([torch.ones_like(loss), loss, values.mean()]).double()


def convert_to_statistics(
    metric_sums: Tensor | Floats, reward_scale: float = 1.0
) -> dict[str, float]:
    """One lane's sums by name, with `mean_q` in raw reward units."""
    update_count, loss_sum, value_sum = metric_sums.tolist()
    return {"updates": update_count, "loss": loss_sum, "mean_q": value_sum / reward_scale}
