import torch
from accelerate import Accelerator
from fate import network, rows, strike, summary
from torch.utils.data import DataLoader

from hydrarig.trainers.accelerate import attach


def run(ctx):
    accelerator, model = Accelerator(cpu=True, gradient_accumulation_steps=2), network()
    attach(ctx, accelerator)
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    loader = DataLoader(rows(), 4, shuffle=True)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    for step, batch in ctx.batches(loader, 20):
        strike(step)
        with accelerator.accumulate(model):
            loss = (model(batch["x"]) - batch["labels"]).square().mean()
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
        accelerator.log({"loss": loss.item()})
    return {"weights": summary(model.state_dict())}
