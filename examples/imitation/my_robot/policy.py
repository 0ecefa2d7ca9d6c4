"""A policy of your own: `loss` and `predict`."""

from torch import nn

from hydrarig.policy.base import Policy


class Mlp(Policy):
    def __init__(self, *, hidden, **given):
        super().__init__(**given)
        spec = self.spec
        self.net = nn.Sequential(
            nn.Linear(spec.state, hidden),
            nn.Tanh(),
            nn.Linear(hidden, spec.horizon * spec.width),
            nn.Unflatten(1, (spec.horizon, spec.width)),
        )

    def loss(self, batch):
        error = self.net(self.tensor(batch.observation.state)) - self.tensor(batch.actions)
        return error.square()[batch.happened].mean()

    def predict(self, observation):
        return self.net(self.tensor(observation.state)).cpu().numpy()
