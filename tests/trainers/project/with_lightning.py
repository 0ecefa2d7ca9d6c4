import lightning
import torch
from fate import network, rows, strike, summary
from torch.utils.data import DataLoader

from hydrarig.trainers.lightning import attach


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = network()

    def training_step(self, batch, index):
        strike(self.global_step)
        self.log("loss", loss := (self.net(batch["x"]) - batch["labels"]).square().mean())
        return loss

    def validation_step(self, batch, index):
        self.log("val", abs(self.current_epoch - 1.0))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.05)


def run(ctx):
    data, model = rows(), Model()
    best = lightning.pytorch.callbacks.ModelCheckpoint(ctx.out / "best", monitor="val")
    trainer = lightning.Trainer(max_epochs=5, callbacks=[best], logger=False)
    attach(ctx, trainer)
    trainer.fit(model, DataLoader(data, 4, shuffle=True), DataLoader(data, 16))
    (kept,) = (ctx.out / "best").iterdir()
    return {
        "weights": summary(model.state_dict()),
        "best": f"{kept.name} {summary(torch.load(kept, weights_only=True)['state_dict'])}",
    }
