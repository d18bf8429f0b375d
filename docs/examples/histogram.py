"""HL-Gauss (Farebrother et al. 2024): regression as classification of a smoothed TD target."""

import torch

from qablate.agents.dqn import DQN, Head


class HistogramHead(Head):
    def compute_edges(self):
        low, high = self.settings.value_range
        return self.reward_scale * torch.linspace(low, high, self.settings.atoms + 1)

    def predict(self, outputs):
        return outputs.softmax(-1)

    def compute_values(self, predictions):
        edges = self.compute_edges()
        return (predictions * (edges[:-1] + edges[1:]) / 2).sum(-1)

    def compute_losses(self, outputs, target):
        edges = self.compute_edges()
        means = target.compute_values().clamp(edges[0], edges[-1])[:, None]
        masses = torch.erf((edges - means) / (edges[1] - edges[0])).diff()
        return -(masses / masses.sum(-1, keepdim=True) * outputs.log_softmax(-1)).sum(-1)


class HistogramDQN(DQN):
    head_type = HistogramHead
