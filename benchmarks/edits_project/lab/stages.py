from lab import steps as work


def prepare(ctx):
    (ctx.out / "total").write_text(str(work.prepare(ctx.inputs["table"])))


def train(ctx, rate: int, steps: int):
    total = int((ctx.inputs["prepare"] / "total").read_text())
    (ctx.out / "score").write_text(str(work.train(total, rate, steps)))


def figure(ctx):
    return {"figure": work.figure(int((ctx.inputs["train"] / "score").read_text()))}
