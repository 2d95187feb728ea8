"""A network that classifies the nodes of a graph, by messages along its edges."""

import plugrad as pg
import plugrad.nn.functional as F
from plugrad import nn


class Layer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.message, self.update = nn.Linear(2 * width, width), nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, x, sources, targets, degrees):
        messages = F.relu(self.message(pg.cat([x[sources], x[targets]], dim=1)))
        means = pg.zeros_like(x).index_add(0, targets, messages) / degrees
        return self.norm(x + self.update(means))


class Network(nn.Module):
    def __init__(self, features, width, classes):
        super().__init__()
        self.first, self.last = nn.Linear(features, width), nn.Linear(width, classes)
        self.layers = nn.ModuleList(Layer(width) for _ in range(3))

    def forward(self, features, sources, targets):
        ones = pg.ones_like(targets, dtype=features.dtype)
        degrees = features.new_zeros(features.shape[0]).index_add(0, targets, ones)
        x = self.first(features)
        for layer in self.layers:
            x = layer(x, sources, targets, degrees.clamp(min=1)[:, None])
        return self.last(x)
