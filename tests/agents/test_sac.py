import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hydrarig.agents.base import controller
from hydrarig.agents.replay import Replay
from hydrarig.agents.sac import Sac, SacSettings
from hydrarig.agents.trainer import AgentSettings, Trainer
from hydrarig.envs import play
from hydrarig.envs.base import EnvSpec
from hydrarig.envs.gym import GymEnv

SPEC = EnvSpec(
    observation_shape=(3,),
    action_low=np.array([-2, 0], np.float32),
    action_high=np.array([2, 1], np.float32),
    episode_length=4,
    fps=1,
)


def leaves(network):
    layers = zip(network.weights, network.biases)
    return [x.double().requires_grad_() for layer in layers for x in layer]


def perceptron(layers, x):
    for weight, bias in zip(layers[:-2:2], layers[1:-2:2]):
        x = torch.relu(x @ weight + bias)
    return x @ layers[-2] + layers[-1]


def gradient_by_autograd(agent, batch, noise, gamma):
    actor, critics, targets = leaves(agent.policy), leaves(agent.critics), leaves(agent.targets)
    log_temperature = agent.log_temperature.double().requires_grad_()
    temperature = log_temperature.exp().detach()

    def sample(observations, noise):
        mean, log_std = perceptron(actor, observations)[0].chunk(2, dim=1)
        normal = torch.distributions.Normal(mean, log_std.clamp(-20, 2).exp())
        raw = normal.loc + normal.scale * noise
        return raw.tanh(), (normal.log_prob(raw) - (1 - raw.tanh() ** 2 + 1e-6).log()).sum(1)

    def values(layers, observations, actions):
        return perceptron(layers, torch.cat([observations, actions], dim=1))[..., 0]

    first, last = (torch.tensor(batch.observations[:, t]).double() for t in (0, -1))
    noise_now, noise_later = noise.double().chunk(2)
    action, log_p = sample(last, noise_later)
    target = (values(targets, last, action).min(0).values - temperature * log_p).detach()
    for row, steps in enumerate(batch.valid.sum(axis=1)):
        for t in reversed(range(steps)):
            target[row] = batch.rewards[row, t] + gamma * batch.discounts[row, t] * target[row]
    taken = 2 * (batch.actions[:, 0] - SPEC.action_low) / (SPEC.action_high - SPEC.action_low) - 1
    critic_loss = 0.5 * ((values(critics, first, torch.tensor(taken)) - target) ** 2).mean(1).sum()
    action, log_p = sample(first, noise_now)
    actor_loss = (temperature * log_p - values(critics, first, action).min(0).values).mean()
    temperature_loss = -(log_temperature * (log_p.detach() - 2)).mean()
    parts = [(critic_loss, critics), (actor_loss, actor), (temperature_loss, [log_temperature])]
    return [gradient for loss, own in parts for gradient in torch.autograd.grad(loss, own)]


@settings(max_examples=12)
@given(st.integers(0, 999), st.lists(st.integers(4, 9), min_size=1, max_size=3), st.integers(1, 4))
def test_the_written_out_gradient_is_autograds(seed, hidden, n_step):
    rng = np.random.default_rng(seed)
    replay = Replay(40, 3, 2, seed=seed)
    for episode in range(8):
        replay.start(rng.normal(size=3))
        for time in range(4):
            discount = time < 3 or episode % 2
            action = rng.uniform(SPEC.action_low, SPEC.action_high)
            replay.add(action, rng.normal(), discount, time == 3, rng.normal(size=3))
    chosen = SacSettings(hidden=tuple(hidden), batch=16, n_step=n_step, gamma=0.9, lr=0.01)
    agent = Sac(spec=SPEC, seed=seed, device="cpu", settings=chosen)
    for _ in range(3):  # so that the targets differ from the critics
        agent.update(replay)
    agent.policy.biases[-1][..., -1] += 2 * (seed % 2)  # so that some deviations are clamped
    batch = replay.sample(16, n_step)
    noise = torch.tensor(rng.uniform(-0.3, 0.3, (32, 2)), dtype=torch.float32)
    agent.differentiate(batch, noise)
    expected = gradient_by_autograd(agent, batch, noise, 0.9)
    agent.parameters.copy_(agent.gradient)  # to read it layer by layer
    found = [*leaves(agent.critics), *leaves(agent.policy), agent.log_temperature.double()]
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


def test_actions_fill_uneven_bounds_and_vary_only_when_exploring():
    agent, observation = Sac(spec=SPEC, seed=0, device="cpu"), np.zeros(3, np.float32)
    explored = np.array([agent.act(observation, explore=True) for _ in range(500)])
    assert explored.min(axis=0) == pytest.approx(SPEC.action_low, abs=0.1)
    assert explored.max(axis=0) == pytest.approx(SPEC.action_high, abs=0.1)
    assert (agent.act(observation, explore=False) == agent.act(observation, explore=False)).all()


def test_it_learns_to_swing_the_pendulum_up():
    env = GymEnv(task="Pendulum-v1")
    chosen = SacSettings(hidden=(64, 64), batch=128, lr=3e-3, tau=0.02, n_step=3, temperature=0.1)
    agent = Sac(spec=env.spec, seed=0, device="cpu", settings=chosen)
    trainer = Trainer(env, agent, AgentSettings(steps=3500, random_steps=400), seed=0)
    for _ in range(3500):
        trainer.step()
    assert play.score(env, controller(agent), range(10))["return"] > -300  # random: -1200
