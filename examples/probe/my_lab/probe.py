import numpy as np
import torch
from safetensors.torch import save_model

from hydrarig import Context


def train(
    ctx: Context, model: torch.nn.Module, lr: float, steps: int, seed: int
) -> dict[str, float]:
    table = np.loadtxt(ctx.inputs["table"], delimiter=",", skiprows=1, dtype=np.float32)
    x, y = torch.from_numpy(table).split(1, dim=1)
    optimizer = torch.optim.Adam(model.parameters(), lr)
    for _ in ctx.steps(steps):
        batch = torch.randint(len(x), (8,))
        loss = (model(x[batch]) - y[batch]).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        ctx.log(loss=loss)
    save_model(model, str(ctx.out / "model.safetensors"))
    return {"loss": (model(x) - y).square().mean().item()}
