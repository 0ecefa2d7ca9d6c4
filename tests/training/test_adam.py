import pytest
import torch

from hydrarig.training.adam import Adam, gradient_norm


@pytest.mark.parametrize("decay", [0.0, 0.1])
def test_steps_equal_torchs_with_clipping_missing_gradients_and_a_restart(decay):
    random = torch.Generator().manual_seed(0)
    ours, theirs = ([torch.ones(n, 2, requires_grad=True) for n in (3, 5)] for _ in range(2))
    reference = torch.optim.AdamW(theirs, 0.01, (0.8, 0.9), weight_decay=decay)
    optimizer = Adam(ours, (0.8, 0.9), decay)
    for step in range(20):
        optimizer.zero_grad()
        reference.zero_grad()
        for one, other in list(zip(ours, theirs))[: 1 + (step % 3 > 0)]:
            one.grad = torch.randn(one.shape, generator=random) * step / 20
            other.grad = one.grad.clone()
        norm = gradient_norm(ours)
        assert norm == pytest.approx(torch.nn.utils.clip_grad_norm_(theirs, 1.0).item())
        reference.step()
        optimizer.step(0.01, norm)
        state, optimizer = optimizer.state_dict(), Adam(ours, (0.8, 0.9), decay)
        optimizer.load_state_dict(state)
    torch.testing.assert_close(ours, theirs)


def test_it_continues_from_the_state_of_torchs_adamw():
    ours, theirs = ([torch.ones(n, requires_grad=True) for n in (3, 5)] for _ in range(2))
    reference, optimizer = torch.optim.AdamW(theirs, 0.01, weight_decay=0), Adam(ours)
    theirs[1].grad = torch.arange(5.0)
    reference.step()
    optimizer.load_state_dict(reference.state_dict())
    for one, other in zip(ours, theirs):
        one.data.copy_(other)
        one.grad, other.grad = -torch.ones_like(one), -torch.ones_like(one)
    reference.step()
    optimizer.step(0.01)
    torch.testing.assert_close(ours, theirs)
