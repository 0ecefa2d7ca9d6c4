"""The grid under exca, which shares stages through its cache."""

import itertools
import sys

import exca
import pydantic
from near_empty import compute


class Stage(pydantic.BaseModel):
    value: int
    parent: "Stage | None" = None
    infra: exca.TaskInfra = exca.TaskInfra()

    @infra.apply
    def run(self) -> float:
        if self.parent:
            self.parent.run()
        return compute(self.value)


for point in itertools.product(range(3), range(4), range(2)):
    stage = None
    for value in (0, *point):
        stage = Stage(value=value, parent=stage, infra={"folder": sys.argv[1]})
    print(stage.run())
