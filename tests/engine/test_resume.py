"""Loops as researchers write them, interrupted anywhere, against the same loop left alone."""

import gc
import random
import sys
from importlib.util import module_from_spec, spec_from_file_location
from itertools import count

import numpy as np
import pytest
import torch

from hydrarig import Context
from hydrarig.engine.disk import entries, remove_tree
from hydrarig.engine.errors import Restart, Stopped
from hydrarig.engine.execution.resume.generators import seed_globals
from hydrarig.engine.execution.resume.scratch import activity
from hydrarig.engine.store.attempt import Attempt
from tests.engine import ingredients as pantry
from tests.engine.ingredients import Ingredient, program

STEPS = 7


class Crash(BaseException):
    pass


class Trial:
    """Runs a program to its end, in attempts that share nothing but the stage's folder."""

    def __init__(self, folder, source):
        self.folder, self.path = folder, folder / "generated.py"
        folder.mkdir(parents=True, exist_ok=True)
        self.path.write_text(source)
        self.notices, self.resumed_at = [], []

    def attempt(self, name, fate=None, after=0):
        """`fate` is a stop, which checkpoints, or a crash, with a checkpoint at every step."""
        activity().__init__()
        place = Attempt.begin(self.folder / name / "key", {})
        ctx = Context(
            place.out,
            work=place.work,
            checkpoints=place.checkpoints,
            checkpoint_seconds=0 if fate == "crash" else 1e9,
            on_notice=self.notices.append,
        )
        ticks = count(1)

        def tick():
            if next(ticks) == after:
                ctx.request_stop()
                if fate == "crash":
                    raise Crash

        ctx.tick = tick
        spec = spec_from_file_location("generated", self.path)
        module = sys.modules["generated"] = module_from_spec(spec)
        try:
            seed_globals(0)
            exec(compile(self.path.read_text(), self.path, "exec"), vars(module))
            result = module.run(ctx, STEPS)
        except Restart as restart:
            self.notices.append(str(restart))
            remove_tree(place.checkpoints)
            return None
        except (Crash, Stopped):
            return None
        finally:
            ctx.close()
            del sys.modules["generated"]
            self.resumed_at += ctx.resumed_at
            if fate == "crash":  # and is not known to be dead, so its folder moves
                self.abandoned = place
            else:
                place.leave()
        return exactly(result), contents(place.out)

    def calm(self):
        return self.attempt("calm")

    def disturbed(self, fates):
        for fate, after in [*fates, (None, 0), (None, 0)]:
            if outcome := self.attempt("disturbed", fate, after):
                return outcome
        raise AssertionError("it never finished")


def exactly(value):
    if isinstance(value, torch.Tensor):
        return value.dtype, value.stride(), value.requires_grad, value.tolist()
    if isinstance(value, np.ndarray):
        return value.dtype, value.strides, value.tobytes()
    if isinstance(value, dict):
        return type(value).__name__, exactly(list(value.items()))
    if isinstance(value, list | tuple):
        return type(value).__name__, [exactly(item) for item in value]
    return repr(value)


def contents(out):
    found = {}
    for name, status in entries(out):
        path = out / name
        if name != "elapsed.txt":
            held = path.readlink() if path.is_symlink() else path.is_dir() or path.read_bytes()
            found[name] = status.st_mode, held
    return found


@pytest.fixture(autouse=True)
def only_the_program_is_the_users(monkeypatch):
    """In a worker, the only modules that are no library's are the stage's own."""
    monkeypatch.setattr(
        "hydrarig.engine.execution.resume.kind._is_own_file", lambda p: "generated" in p
    )
    gc.freeze()  # as a worker's libraries are
    yield
    gc.unfreeze()


@pytest.mark.parametrize("name", pantry.RESUMABLE)
def test_each_ordinary_kind_of_state_resumes(tmp_path, name):
    trial = Trial(tmp_path, program([pantry.RESUMABLE[name]]))
    assert trial.disturbed([("stop", 1), ("stop", 2), ("crash", 3)]) == trial.calm()
    assert (trial.notices, trial.resumed_at) == ([], [1, 3, 5])


@pytest.mark.parametrize("name", pantry.UNRESTORABLE)
def test_what_cannot_be_restored_is_named_and_the_loop_starts_again(tmp_path, name):
    trial = Trial(tmp_path, program([pantry.UNRESTORABLE[name]]))
    assert trial.disturbed([("stop", 3)]) == trial.calm()
    (notice,) = trial.notices
    assert "`g_0" in notice and "ignore=" in notice
    assert not trial.resumed_at


@pytest.mark.parametrize("name", pantry.SUBTLE)
def test_state_outside_any_variable_starts_the_loop_again(tmp_path, name):
    trial = Trial(tmp_path, program([pantry.SUBTLE[name]]))
    assert trial.disturbed([("stop", 3)]) == trial.calm()
    assert trial.notices


@pytest.mark.parametrize("batch", range(10))
def test_random_loops(tmp_path, batch):
    """500 in all."""
    others = [*pantry.UNRESTORABLE.values(), *pantry.SUBTLE.values()]
    for seed in range(50 * batch, 50 * batch + 50):
        rng = random.Random(seed)
        chosen = rng.choices(list(pantry.RESUMABLE.values()), k=rng.randint(1, 5))
        loop = rng.choice(pantry.RESUMABLE_LOOPS)
        if not (is_ordinary := rng.random() < 0.75):
            if rng.random() < 0.7:
                chosen.insert(rng.randrange(len(chosen)), rng.choice(others))
            else:
                loop = rng.choice(pantry.OTHER_LOOPS)
        fates = [(rng.choice(["stop", "stop", "crash"]), rng.randint(2, 3)) for _ in range(2)]
        trial = Trial(tmp_path / str(seed), program(chosen, loop))
        assert trial.disturbed(fates) == trial.calm(), seed
        if is_ordinary:
            assert (trial.notices, len(trial.resumed_at)) == ([], 2), seed


def stage(body):
    return f"{pantry.HEADER}\ndef run(ctx, n):\n" + "".join(f"    {line}\n" for line in body)


@pytest.mark.parametrize(
    "line",
    [
        "return [(ctx.tick(), i) for i in ctx.steps(n)]",
        "return sum(i + bool(ctx.tick()) for i in ctx.steps(n))",
        "return list(map(lambda i: (ctx.tick(), i), ctx.steps(n)))",
    ],
)
def test_results_that_no_variable_holds_are_not_lost(tmp_path, line):
    trial = Trial(tmp_path, stage([line]))
    assert trial.disturbed([("stop", 3)]) == trial.calm()
    assert "for statement" in trial.notices[0]


@pytest.mark.parametrize("name", ["g", "holder.g"])
def test_ignore_lets_a_loop_resume(tmp_path, name):
    body = [
        "holder = types.SimpleNamespace(g=hashlib.md5(), total=0)",
        "g = holder.g",
        f"for i in ctx.steps(n, ignore=[{name!r}]):",
        f"    {name} = hashlib.md5({name}.digest()); holder.total += i; ctx.tick()",
        "return holder.total",
    ]
    if name == "g":
        body[0] = body[0].replace("g=hashlib.md5(), ", "")
        body[1] = "g = hashlib.md5()"
    trial = Trial(tmp_path, stage(body))
    assert trial.disturbed([("stop", 3)]) == trial.calm()
    assert (trial.notices, trial.resumed_at) == ([], [3])


def test_unchanged_data_is_checked_and_not_copied(tmp_path):
    before = "data@ = np.random.default_rng(SEED).random(1 << 20); t@ = 0"
    before += "; (ctx.out / 'big').write_bytes(data@)"
    source = program([Ingredient(before, "t@ += data@[i]", "t@")])
    trial = Trial(tmp_path, source.replace("SEED", "1"))
    trial.attempt("disturbed", "stop", 3)
    (checkpoints,) = tmp_path.glob("disturbed/key/*/checkpoints")
    assert sum(status.st_size for _, status in entries(checkpoints)) < 100_000
    trial.path.write_text(source.replace("SEED", "2"))  # as if it had not been seeded
    assert trial.disturbed([]) == trial.calm()
    assert "differs" in trial.notices[0]


def test_large_arrays_are_saved_as_they_were_while_the_loop_goes_on(tmp_path):
    before = "big@ = [np.zeros(1 << 20) for _ in range(4)]"
    step = "for k, part in enumerate(big@): part += i + k"
    trial = Trial(tmp_path, program([Ingredient(before, step, "[part.sum() for part in big@]")]))
    assert trial.disturbed([("crash", 3), ("stop", 1)]) == trial.calm()
    assert len(trial.resumed_at) == 2


def test_the_generator_of_numba_kernels_resumes(tmp_path):
    kernels = "import numba\nseed = numba.njit(lambda: np.random.seed(0))\n"
    kernels += "draw = numba.njit(lambda: np.random.normal())"
    trial = Trial(tmp_path, program([Ingredient("seed(); t = 0", "t += draw()", "t", kernels)]))
    assert trial.disturbed([("stop", 3)]) == trial.calm()
    assert trial.resumed_at == [3]


def test_a_module_that_a_step_imports_keeps_its_state(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "generated_late.py").write_text("seen = []\nclass Box:\n    total = 0\n")
    step = "import generated_late as late; late.seen.append(i); late.Box.total += i"
    before = "import sys; sys.modules.pop('generated_late', None)"
    trial = Trial(tmp_path, program([Ingredient(before, step, "late.seen, late.Box.total")]))
    assert trial.disturbed([("stop", 2), ("stop", 2)]) == trial.calm()
    assert trial.resumed_at == [2, 4]


DATASETS = """
class Noisy(torch.utils.data.Dataset):
    def __init__(self): self.rng, self.calls = np.random.default_rng(0), 0
    def __len__(self): return 5
    def __getitem__(self, k):
        self.calls += 1
        noise = random.random() + np.random.rand() + torch.rand(()) + self.rng.random()
        return k, self.calls, noise

class Stream(torch.utils.data.IterableDataset):
    def __init__(self): self.rng = random.Random(0)
    def __iter__(self):
        pool = [random.random() + self.rng.random() for _ in range(3)]
        while pool:
            yield pool.pop(random.randrange(len(pool)))

class Counted(torch.utils.data.IterableDataset):
    position = 0
    def __iter__(self):
        while self.position < 3:
            self.position += 1
            yield self.position + random.random()
        self.position = 0
    def state_dict(self): return {'position': self.position}
    def load_state_dict(self, state): self.position = state['position']
"""


@pytest.mark.parametrize("workers", ["0", "2", "2, persistent_workers=True"])
@pytest.mark.parametrize("data", ["Noisy(), 2, shuffle=True", "Stream(), 2", "Counted(), 2"])
def test_batches_continue_at_the_same_batch(tmp_path, data, workers):
    before = f"loader = torch.utils.data.DataLoader({data}, num_workers={workers}); x@ = []"
    ingredient = Ingredient(before, "x@.append((batch, random.random()))", "x@", DATASETS)
    trial = Trial(tmp_path, program([ingredient], "for i, batch in ctx.batches(loader, n):"))
    assert trial.disturbed([("stop", 1), ("stop", 2), ("crash", 3)]) == trial.calm()
    assert (trial.notices, trial.resumed_at) == ([], [1, 3, 5])


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_are_those_of_plain_epochs(tmp_path, workers):
    loader = torch.utils.data.DataLoader(range(7), 2, shuffle=True, num_workers=workers)
    torch.manual_seed(0)
    plain = [batch.tolist() for _ in range(3) for batch in loader]
    torch.manual_seed(0)
    assert [batch.tolist() for _, batch in Context(tmp_path).batches(loader, 10)] == plain[:10]
