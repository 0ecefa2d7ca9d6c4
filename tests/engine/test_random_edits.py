"""Random edits to generated projects. One launch holds many projects, each a stage of its own."""

import random
import shutil
from dataclasses import dataclass

PROJECTS, ROUNDS = 50, 20
# How a part is defined in the module M, how another module imports it, and how it is then used.
# V is its value, with the parts that it uses in turn.
FORMS = [
    ("def N(): return V", "from .M import N", "N()"),
    ("def N(): return V", "from . import M", "M.N()"),
    ("def N(): return V", "import P.M", "P.M.N()"),
    ("def N(): return V", "from .M import *", "N()"),
    ("def N(): return V", "from .M import N as other_N", "other_N()"),
    ("def N(): return V", "from . import M", "getattr(M, 'N')()"),
    ("def N(): return V", "import importlib", "importlib.import_module('P.M').N()"),
    ("def N(): return V", "import pkgutil", "pkgutil.resolve_name('P.M:N')()"),
    ("def N(): return V", "import sys, P.M", "sys.modules['P.M'].N()"),
    ("def N(): return V", "def late_N():\n    from .M import N\n    return N()", "late_N()"),
    ("N = lambda: V", "from .M import N", "N()"),
    ("N_k = K\ndef N(k=N_k): return k + U", "from .M import N", "N()"),
    ("N = {'k': [K]}", "from .M import N", "N['k'][0]"),
    ("class N:\n    def get(self): return V", "from .M import N", "N().get()"),
    ("class N_b:\n    k = K\nclass N(N_b): pass", "from . import M", "M.N.k"),
    (
        "import dataclasses\n@dataclasses.dataclass\nclass N:\n    k: int = K",
        "from .M import N",
        "N().k",
    ),
    ("import functools\n@functools.cache\ndef N(): return V", "from .M import N", "N()"),
    ("def N():\n    '''K'''", "from .M import N\nimport pydoc", "int(pydoc.getdoc(N))"),
]
# These act as their module is imported, so a stage may rightly depend on them without using them.
EFFECTS = [
    ("N = []\nN.append(K)", "from .M import N", "N[0]"),
    ("N = {}\ndef N_r(f): N['f'] = f\n@N_r\ndef _(): return V", "from .M import N", "N['f']()"),
    ("class N: pass\nclass N_c(N):\n    k = K", "from .M import N", "N.__subclasses__()[0].k"),
]
OUTSIDE = {
    "file": "int(open('P/N.txt').read())",
    "optional": "(__import__('os').path.exists('P/N.flag') + 0)",
    "listing": "len(__import__('glob').glob('P/N.d/*'))",
    "script": "__import__('runpy').run_path('P/N.d/script.py')['K']",
}


@dataclass
class Part:
    name: str
    module: int
    form: tuple | str
    uses: list
    value: int = 1


class Generated:
    def __init__(self, folder, name, rng):
        self.folder, self.name, self.parts = folder, name, []
        for number in range(12):  # a module imports only from lower ones
            module = number // 3
            lower = [part for part in self.parts if part.module < module]
            form = rng.choice(rng.choices([FORMS, EFFECTS, list(OUTSIDE)], [12, 1, 2])[0])
            calls = isinstance(form, tuple) and ("V" in form[0] or "U" in form[0])
            uses = rng.sample(lower, min(len(lower), rng.randint(0, 2))) if calls else []
            self.parts.append(Part(f"n{number}", module, form, uses))
        self.entry = Part("run", 4, ("def run(ctx): return {'v': V}",), rng.sample(self.parts, 3))
        self.write()

    def reachable(self):
        found = [self.entry, *(part for part in self.parts if part.form in EFFECTS)]
        for part in found:
            found += [used for used in part.uses if used not in found]
        return found

    def text(self, template, part):
        for mark, word in (("P", self.name), ("M", f"m{part.module}"), ("N", part.name)):
            template = template.replace(mark, word)
        return template

    def write(self):
        shutil.rmtree(root := self.folder / self.name, ignore_errors=True)
        root.mkdir()
        (root / "__init__.py").touch()
        modules = [[] for _ in range(5)]
        for part in [*self.parts, self.entry]:
            if isinstance(part.form, str):
                (root / f"{part.name}.txt").write_text(str(part.value))
                (root / f"{part.name}.d").mkdir()
                (root / f"{part.name}.d/script.py").write_text(f"K = {part.value}")
                if part.value % 2:
                    (root / f"{part.name}.flag").touch()
                    (root / f"{part.name}.d/{part.value}").touch()
                continue
            calls = ["0"]
            for used in part.uses:
                is_code = isinstance(used.form, tuple)
                modules[part.module] += [self.text(used.form[1], used)] if is_code else []
                calls.append(self.text(used.form[2] if is_code else OUTSIDE[used.form], used))
            definition = self.text(part.form[0], part).replace("V", "K + U")
            modules[part.module].append(
                definition.replace("K", str(part.value)).replace("U", " + ".join(calls))
            )
        for number, lines in enumerate(modules):
            (root / f"m{number}.py").write_text("\n".join(lines) + "\n")


def test_a_thousand_edits(rig):
    rng = random.Random(0)
    projects = [Generated(rig.folder, f"p{number}", rng) for number in range(PROJECTS)]
    stages = "".join(f"  {p.name}: {{_target_: {p.name}.m4.run}}\n" for p in projects)
    (rig.folder / "conf/experiment").mkdir(parents=True)
    (rig.folder / "conf/experiment/all.yaml").write_text(f"# @package _global_\nstages:\n{stages}")
    targets = f"target={','.join(project.name for project in projects)}"
    sweep = ("--config-dir", "conf", "-m", "+experiment=all", targets)
    before, spared, moved = rig(*sweep), [], 0
    for number in range(ROUNDS):
        edited = [rng.choice(project.parts) for project in projects]
        for project, part in zip(projects, edited):
            part.value += 2 * number + 1
            project.write()
        points, fresh = rig(*sweep), rig(*sweep, f"store=fresh{number}")
        for project, part, point, expected, old in zip(projects, edited, points, fresh, before):
            assert point["metrics"] == expected["metrics"], (number, project.name, part)
            moved += point["metrics"] != old["metrics"]
            if isinstance(part.form, tuple) and part not in project.reachable():
                spared.append(point["stages"][0]["state"] == "cached")
        before = points
    print(f"{moved} changed a result; {sum(spared)} of {len(spared)} unreachable were spared")
    assert moved > 250 and len(spared) > 250
    assert sum(spared) >= 0.95 * len(spared)
    assert {point["stages"][0]["state"] for point in rig(*sweep)} == {"cached"}
