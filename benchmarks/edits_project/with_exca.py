"""The stages under exca. It keys by config alone, so the data file goes in by its digest."""

import hashlib
from pathlib import Path

import exca
import pydantic
from lab import steps as work


class Prepare(pydantic.BaseModel):
    digest: str
    infra: exca.TaskInfra = exca.TaskInfra(folder="exca")

    @infra.apply
    def run(self) -> int:
        return work.prepare("table.csv")


class Train(pydantic.BaseModel):
    data: Prepare
    rate: int
    steps: int
    infra: exca.TaskInfra = exca.TaskInfra(folder="exca")

    @infra.apply
    def run(self) -> int:
        return work.train(self.data.run(), self.rate, self.steps)


class Figure(pydantic.BaseModel):
    model: Train
    infra: exca.TaskInfra = exca.TaskInfra(folder="exca")

    @infra.apply
    def run(self) -> str:
        return work.figure(self.model.run())


data = Prepare(digest=hashlib.sha256(Path("table.csv").read_bytes()).hexdigest())
print(Figure(model=Train(data=data, **work.settings())).run())
