import importlib
import subprocess
import sys
from importlib.metadata import version
from importlib.util import spec_from_file_location

import pytest

from hydrarig.engine.errors import SettingError
from hydrarig.engine.keys.code import CodeIndex
from hydrarig.engine.keys.syntax import summarise_source
from hydrarig.engine.params.build import arguments_for, build, locate
from hydrarig.engine.params.typecheck import TypeChecker


def test_the_closure_holds_what_python_imports(lab, monkeypatch):
    lab.write(
        "lab/first.py",
        "from . import deep\ndef run():\n    import loose.part\n    from .deep.inner import leaf",
    )
    lab.write("lab/deep/__init__.py", "from ..helper import offset")
    lab.write(
        "lab/deep/inner/leaf.py", "import json, PIL.Image, yaml\nfrom hydrarig import Context"
    )
    lab.write("loose/part.py", "import lab.first")
    monkeypatch.syspath_prepend(lab.folder)
    code = CodeIndex().closure(["lab.first.run"])
    program = "import sys, lab.first; lab.first.run(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=lab.folder, text=True)
    assert set(code.modules) == {m for m in loaded.split() if m.split(".")[0] in ("lab", "loose")}
    assert code.libraries == {"pillow": version("pillow"), "pyyaml": version("pyyaml")}


def test_an_editable_install_counts_as_source(lab, monkeypatch):
    class EditableFinder:
        def find_spec(self, name, path, target=None):
            if name == "lab":
                return spec_from_file_location(name, lab.folder / "lab/__init__.py")
            return None

    lab.write("site/lab-1.0.dist-info/METADATA", "Name: lab\nVersion: 1.0\n")
    lab.write("lab.egg-info/top_level.txt", "lab\n")
    monkeypatch.syspath_prepend(lab.folder / "site")
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, EditableFinder()])
    assert set(CodeIndex().closure(["lab.first.run"]).modules) == {"lab", "lab.first", "lab.helper"}


def test_different_programs_have_different_digests():
    programs = [
        "x = 1",
        "x = 1.0",
        "x = True",
        "x = '1'",
        "x = b'1'",
        "x = None",
        "x = []",
        "x = ()",
    ]
    programs += ["x[1:]", "x[:1]", "x[::1]", "f'{x}'", "f'{x!r}'", "f'{x:1}'", "{**x}", "{None: x}"]
    programs += [
        "def f(*, a, b=1): 0",
        "def f(*, a=1, b): 0",
        "from . import x",
        "from .. import x",
    ]
    assert len({summarise_source(text, "").digest for text in programs}) == len(programs)


TYPED = """
from __future__ import annotations
import enum, pathlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Optional

Mode = Literal["fast", "slow"]
class Colour(enum.Enum):
    RED = "red"
@dataclass(frozen=True)
class Base:
    size: tuple[int, int]
@dataclass(frozen=True)
class Settings(Base):
    rates: Sequence[float] = field(default_factory=list)
class Part:
    def __init__(self, width: int, rate: float = 1.0):
        self.width, self.rate = width, rate
def run(ctx, mode: Mode = "fast", settings: Optional[Settings] = None, part: Part | None = None,
        make: Callable[..., Part] = Part, weights: dict[int, float] = {}, colour: Colour = None,
        path: pathlib.Path = None): ...
"""


@pytest.fixture
def check(lab, monkeypatch):
    lab.write("typed_stage.py", TYPED)
    monkeypatch.syspath_prepend(lab.folder)
    yield lambda params: TypeChecker(CodeIndex()).check_stage("s", "typed_stage.run", params)
    sys.modules.pop("typed_stage", None)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"mode": "quick"}, 'mode must be one of fast, slow, got "quick"'),
        ({"settings": 3}, "settings must be a mapping or null, got 3"),
        ({"settings": {}}, "settings.size is required"),
        ({"settings": {"size": [1]}}, "settings.size must be a list of 2"),
        ({"settings": {"size": [1, True]}}, "settings.size.1 must be a whole number"),
        ({"settings": {"size": [1, 2], "rates": ["x"]}}, "settings.rates.0 must be a number"),
        ({"part": {"_target_": "typed_stage.Part"}}, "part.width is required"),
        ({"make": {"_target_": "typed_stage.Part", "with": 1}}, "Did you mean width?"),
        ({"part": {"_target_": "absent.Part"}}, "no module absent"),
        ({"weights": {"1": None}}, "weights.1 must be a number"),
    ],
)
def test_wrong_parameters_are_found_without_importing(check, params, message):
    with pytest.raises(SettingError) as error:
        check(params)
    assert message in str(error.value)
    assert "typed_stage" not in sys.modules


def test_parameters_become_what_their_annotations_ask_for(check):
    params = {
        "settings": {"size": [1, 2], "rates": [1]},
        "part": {"_target_": "typed_stage.Part", "width": 2, "rate": 3},
        "make": {"_target_": "typed_stage.Part"},
        "weights": {"1": 2},
        "colour": "red",
        "path": "a/b",
    }
    check(params)
    built, module = (
        arguments_for(locate("typed_stage.run"), params),
        importlib.import_module("typed_stage"),
    )
    assert repr(built["settings"]) == "Settings(size=(1, 2), rates=[1.0])"
    assert (
        repr((built["part"].rate, built["make"](5).width, built["weights"])) == "(3.0, 5, {1: 2.0})"
    )
    assert (built["colour"], built["path"].parts) == (module.Colour.RED, ("a", "b"))


def test_a_factory_makes_its_components_afresh_at_each_call():
    make = build({"_target_": "builtins.dict", "part": {"_target_": "builtins.list"}}, factory=True)
    first, second = make(), make(extra=1)
    assert (first, second) == ({"part": []}, {"part": [], "extra": 1})
    assert first["part"] is not second["part"]
