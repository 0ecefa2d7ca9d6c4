"""The grid under exca, which shares stages through its cache."""

import itertools
import sys

import exca
import pydantic


class Stage(pydantic.BaseModel):
    value: int
    parent: "Stage | None" = None
    infra: exca.TaskInfra = exca.TaskInfra()

    @infra.apply
    def run(self) -> float:
        from near_empty import compute  # here, so that a finished sweep imports no torch

        if self.parent:
            self.parent.run()
        return compute(self.value)


if sys.argv[2:] == ["eager"]:  # as a script that imports torch at its top
    __import__("near_empty")
for point in itertools.product(range(3), range(4), range(2)):
    stage = None
    for value in (0, *point):
        stage = Stage(value=value, parent=stage, infra={"folder": sys.argv[1]})
    print(stage.run())
