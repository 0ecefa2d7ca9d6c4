"""Pieces of ordinary research code, from which the tests write training loops.

Each has a name, what comes before the loop, the body of a step, and an expression for its result.
`@` stands for a suffix that keeps one piece's variables apart from another's.
"""

from textwrap import dedent, indent
from typing import NamedTuple

HEADER = """
import argparse, array, collections, contextlib, copy, csv, dataclasses, datetime, enum, functools
import gzip, hashlib, heapq, io, itertools, logging, os, queue, random, sqlite3, tempfile, time
import types, fractions
import h5py, numpy as np, torch, tqdm
from torch import nn
"""


class Ingredient(NamedTuple):
    before: str
    step: str
    result: str
    module: str = ""


def net(optimizer, extra_before="", extra_step="", layers="nn.BatchNorm1d(4), nn.Dropout(0.2)"):
    before = f"""
m@ = nn.Sequential(nn.Linear(3, 4), {layers}, nn.Linear(4, 1))
opt@ = {optimizer}
{dedent(extra_before)}"""
    step = f"""
loss@ = (m@(torch.randn(5, 3)) - 1).square().mean()
loss@.backward()
if i % 2:
    opt@.step()
    opt@.zero_grad()
{dedent(extra_step)}"""
    return Ingredient(before, step, "m@.state_dict(), loss@")


ADAM = "torch.optim.Adam(m@.parameters(), 0.05)"
SGD = "torch.optim.SGD(m@.parameters(), 0.05, momentum=0.9)"
RESUMABLE = {
    "counter": Ingredient("n@ = 0", "n@ += random.random() > 0.5", "n@"),
    "sometimes set": Ingredient("b@ = None", "if i == 1: b@ = (i, random.random())", "b@"),
    "first set in the loop": Ingredient("", "p@ = p@ + i if i else 0.5", "p@"),
    "text": Ingredient("s@ = ''", "s@ += random.choice('abé')", "s@"),
    "list": Ingredient("l@ = [1]", "l@.append({'i': i, 'x': np.random.rand(2)})", "l@"),
    "alias": Ingredient("a@ = []; d@ = {'a': a@}", "d@['a'].append(len(a@))", "a@, d@"),
    "array in dict": Ingredient("q@ = np.zeros(3); d@ = {'q': q@}", "q@ += np.random.rand()", "d@"),
    "rebound array": Ingredient("x@ = np.ones((2, 3)).T", "x@ = x@ * np.random.rand()", "x@"),
    "view": Ingredient(
        "t@ = np.zeros((4, 2)); row@ = t@[0]", "row@ += 1; row@ = t@[i % 4]", "t@, row@"
    ),
    "shared with torch": Ingredient(
        "a@ = np.zeros(2); t@ = torch.zeros(2)",
        "t@ += 1\nif i == 1: a@ = np.ones(2); t@ = torch.from_numpy(a@)",
        "a@, t@",
    ),
    "shared with numpy": Ingredient(
        "t@ = torch.zeros(2); a@ = np.zeros(2)", "a@ += 1\nif i == 1: a@ = t@.numpy()", "t@"
    ),
    "large array": Ingredient("z@ = np.zeros(200_000)", "z@[i] = i", "z@.sum()"),
    "unfilled array": Ingredient("e@ = np.empty(n)", "e@[i] = i", "e@"),
    "odd arrays": Ingredient(
        "o@ = np.array([[], None], object); r@ = np.zeros(2, 'i4,f4'); k@ = np.float32(0)",
        "o@[0].append(i); o@[1] = i; r@['f0'] += i; k@ = k@ + np.float32(0.1)",
        "o@.tolist(), r@, k@",
    ),
    "defaultdict": Ingredient(
        "d@ = collections.defaultdict(lambda: collections.defaultdict(lambda: 2))",
        "d@[i % 2][i] += 1",
        "{k: dict(v) for k, v in d@.items()}",
    ),
    "collections": Ingredient(
        "q@ = collections.deque(maxlen=3); c@ = collections.Counter(); "
        "o@ = collections.OrderedDict(a=1, b=2); h@ = []",
        "q@.append(i); c@[i % 3] += 1; o@.move_to_end(next(iter(o@))); heapq.heappush(h@, -i)",
        "q@, c@, o@, h@",
    ),
    "set": Ingredient(
        "s@ = set(); out@ = []",
        "s@.update(random.sample(range(0, 640, 8), 5)); out@.append(s@.pop()); s@.discard(64)",
        "list(s@), out@",
    ),
    "buffers": Ingredient(
        "b@ = bytearray(); a@ = array.array('d'); t@ = io.StringIO()",
        "b@.append(i); a@.append(i); print(i, file=t@)",
        "b@, a@, t@.getvalue()",
    ),
    "values": Ingredient(
        "v@ = []",
        "v@.append((1j * i, range(i), datetime.timedelta(i), Mode@(i % 2), "
        "Pair@(i, [i]), fractions.Fraction(i, 3), torch.max(torch.rand(2), 0), float('nan')))",
        "v@",
        "Mode@ = enum.IntEnum('Mode@', {'A': 0, 'B': 1})\n"
        "Pair@ = collections.namedtuple('Pair@', 'a b')",
    ),
    "path": Ingredient(
        "best@ = None",
        "if i == 1: (best@ := ctx.out / 'best@').write_text('first')",
        "best@.read_text()",
    ),
    "object": Ingredient(
        "o@ = Meter@()",
        "o@.add(random.random())",
        "vars(o@), Meter@.calls",
        """
class Meter@:
    calls = 0
    def __init__(self): self.total = 0
    def add(self, x):
        self.total += x; self.last = x
        type(self).calls += 1""",
    ),
    "slots and cycles": Ingredient(
        "head@ = Node@(0, None); head@.next = head@",
        "head@.next = Node@(i + head@.next.value, head@.next)",
        "head@.next.value, head@.next.next.value",
        "@@dataclasses.dataclass(slots=True)\nclass Node@:\n    value: int\n    next: object",
    ),
    "local class": Ingredient(
        "class Item@:\n    def __init__(self, x): self.x = x\n"
        "ns@ = types.SimpleNamespace(items=[], args=argparse.Namespace(n=0))",
        "ns@.items.append(Item@(i)); ns@.args.n += 1",
        "[item.x for item in ns@.items], ns@.args",
    ),
    "forgetful state_dict": Ingredient(
        "f@ = Forgetful@(); seen@ = f@.seen",
        "f@.seen.append(i); f@.count += 1",
        "seen@, f@.count",
        """
class Forgetful@:
    def __init__(self): self.seen, self.count = [], 0
    def state_dict(self): return {'seen': self.seen}
    def load_state_dict(self, state): self.seen = state['seen']""",
    ),
    "state_dict over a generator": Ingredient(
        "g@ = Squares@()",
        "g@.last = next(g@.source) + g@.last; g@.taken += 1",
        "g@.last",
        """
class Squares@:
    def __init__(self): self.load_state_dict({'taken': 0, 'last': 0})
    def state_dict(self): return {'taken': self.taken, 'last': self.last}
    def load_state_dict(self, state):
        vars(self).update(state, source=(k * k for k in range(state['taken'], 99)))""",
    ),
    "closure": Ingredient(
        "c@ = 0\ndef bump@():\n    nonlocal c@\n    c@ += 2\ntick@ = ticker@()",
        "bump@(); last@ = tick@()",
        "c@, last@",
        """
def ticker@():
    n = 0
    def tick():
        nonlocal n
        n += 1
        return n
    return tick""",
    ),
    "global": Ingredient(
        "",
        "note@(i)",
        "COUNT@, SEEN@, note@.calls, note@.__defaults__",
        """
COUNT@, SEEN@ = 0, {}
def note@(i, memo=[]):
    global COUNT@
    COUNT@ += i; SEEN@[i] = COUNT@; memo.append(i); note@.calls += 1
note@.calls = 0""",
    ),
    "memo": Ingredient(
        "t@ = 0",
        "t@ += noise@(i % 3)",
        "t@",
        "@@functools.cache\ndef noise@(k): return random.random()",
    ),
    "generators": Ingredient(
        "g@ = [np.random.default_rng(1), np.random.RandomState(2), random.Random(3)]; x@ = []\n"
        "tg@ = torch.Generator().manual_seed(4)",
        "x@ += [g.random() for g in g@] + [torch.rand(1, generator=tg@), g@[2].gauss(0, 1)]\n"
        "g@ += g@[0].spawn(1) + [random.Random(i), np.random.RandomState(i)]",
        "x@",
    ),
    "iterator": Ingredient(
        "it@ = iter([3, 1, 2]); c@ = itertools.count(5); r@ = iter(range(50)); x@ = []",
        "if (v@ := next(it@, None)) is None: it@ = iter(random.sample(range(9), 3))\n"
        "x@.append((v@, next(c@), next(r@)))",
        "x@",
    ),
    "adam": net(ADAM),
    "fused adam": net("torch.optim.AdamW(m@.parameters(), 0.05, fused=True)"),
    "scheduler": net(
        SGD,
        "s@ = torch.optim.lr_scheduler.OneCycleLR(opt@, 0.1, total_steps=50)",
        "if i % 2: s@.step()",
    ),
    "plateau": net(
        ADAM,
        "s@ = torch.optim.lr_scheduler.ReduceLROnPlateau(opt@, patience=0)\n"
        "w@ = torch.optim.lr_scheduler.LambdaLR(opt@, lambda k: 1 / (k + 1))",
        "s@.step(loss@.item())\nif i % 2: w@.step()",
    ),
    "unfreezing": net(
        SGD, "m@[0].requires_grad_(False)", "if i == 1: m@[0].requires_grad_(True); m@.eval()"
    ),
    "new optimiser": net(SGD, "", f"if i == 1: opt@ = {ADAM}"),
    "lazy layer": net(SGD, layers="nn.LazyLinear(4)"),
    "best weights": net(
        ADAM,
        "best@ = live@ = None",
        "if i == 1: best@ = copy.deepcopy(m@); live@ = m@.state_dict()",
    )._replace(result="best@.state_dict(), live@"),
    "averaged": net(
        SGD, "ema@ = torch.optim.swa_utils.AveragedModel(m@)", "ema@.update_parameters(m@)"
    )._replace(result="ema@.state_dict()"),
    "summed loss": net(SGD, "t@ = 0; u@ = torch.zeros(())", "t@ += loss@; u@ += loss@")._replace(
        result="t@, u@"
    ),
    "hook": net(
        SGD, "norms@ = []; m@[0].weight.register_hook(lambda g: norms@.append(g.norm()))"
    )._replace(result="norms@"),
    "sparse": Ingredient(
        "e@ = nn.Embedding(6, 2, sparse=True); opt@ = torch.optim.SparseAdam(e@.parameters())",
        "e@(torch.randint(6, (3,))).sum().backward()\nif i % 2: opt@.step(); opt@.zero_grad()",
        "e@.weight",
    ),
    "hidden state": Ingredient(
        "r@ = nn.GRUCell(2, 2); h@ = torch.zeros(2, dtype=torch.bfloat16).float()",
        "h@ = r@(torch.randn(2), h@.detach()); h@.sum().backward()",
        "h@, r@.weight_hh.grad",
    ),
    "written file": Ingredient(
        "f@ = files.enter_context(open(ctx.out / 'w@.txt', 'w')); f@.write('head\\n')",
        "print(i, random.random(), file=f@)",
        "f@.tell()",
    ),
    "csv": Ingredient(
        "w@ = csv.DictWriter(files.enter_context(open(ctx.out / 'c@.csv', 'a', newline='', "
        "encoding='utf-8-sig')), ['i']); w@.writeheader()",
        "w@.writerow({'i': i})",
        "0",
    ),
    "read file": Ingredient(
        "(ctx.out / 'r@').write_bytes(''.join(f'{k}é\\r\\n' * 9 for k in range(999)).encode())\n"
        "f@ = files.enter_context(open(ctx.out / 'r@')); x@ = []",
        "x@.append([next(f@) for _ in range(700)][-1] + f@.read(i % 2))",
        "x@",
    ),
    "rotated file": Ingredient(
        "f@ = open(ctx.out / 'part@', 'w')",
        "f@.write(str(i))\nif i % 2: f@.close(); f@ = open(ctx.out / f'part@{i}', 'w')",
        "f@.close()",
    ),
    "temporary file": Ingredient(
        "f@ = files.enter_context(tempfile.TemporaryFile('w+'))",
        "f@.write(str(i))",
        "f@.seek(0), f@.read()",
    ),
    "folders and links": Ingredient(
        "(ctx.out / 'gone@').write_text('x'); last@ = ctx.out / 'last@'",
        "(ctx.out / f'd@{i}').mkdir(0o750); last@.unlink(True); last@.symlink_to(f'd@{i}')\n"
        "if i == 1: (ctx.out / 'gone@').unlink(); (last@ / 'x').touch(0o444)",
        "0",
    ),
    "mapped file": Ingredient(
        "mm@ = np.lib.format.open_memmap(ctx.out / 'm@.npy', 'w+', 'f4', (20,))",
        "mm@[i] = i + 1",
        "np.array(mm@), mm@.flush()",
    ),
    "bystanders": Ingredient(
        "log@ = logging.getLogger('lab'); t@ = time.time(); since@ = datetime.datetime.now()\n"
        "bar@ = tqdm.tqdm(total=n, file=io.StringIO())",
        "log@.info('%s', time.time() - t@); t@ = time.time(); bar@.update()\n"
        "if i == 1: bar@ = tqdm.tqdm(total=n, file=io.StringIO()); since@ = since@.now()",
        "0",
    ),
    "pictures and errors": Ingredient(
        "from PIL import Image; canvas@ = Image.new('L', (9, 1)); frames@ = []; errors@ = []",
        "canvas@.putpixel((i, 0), i); frames@.append(canvas@.convert('P'))\n"
        "errors@.append(FileNotFoundError(2, 'gone', str(i)))",
        "[frame.tobytes() for frame in frames@], [str(error) for error in errors@]",
    ),
    "simulator": Ingredient(
        "import gymnasium; env@ = gymnasium.make('InvertedPendulum-v5'); env@.reset(seed=0)",
        "obs@, _, done@, *_ = env@.step(np.ones(1) * 3)\nif done@: env@.reset()",
        "obs@, env@.unwrapped.data.xpos",
    ),
    "log": Ingredient("", "ctx.log(x@=torch.rand(()))", "0"),
}
UNRESTORABLE = {
    "generator": Ingredient("g@ = (k * k for k in range(99)); t@ = 0", "t@ += next(g@)", "t@"),
    "cycle": Ingredient("g@ = itertools.cycle('abc'); t@ = ''", "t@ += next(g@)", "t@"),
    "loader": Ingredient(
        "g@ = iter(torch.utils.data.DataLoader(range(99), 2, True)); t@ = []",
        "t@.append(next(g@))",
        "t@",
    ),
    "hash": Ingredient("g@ = hashlib.md5()", "g@.update(bytes(i))", "g@.hexdigest()"),
    "database": Ingredient(
        "g@ = sqlite3.connect(':memory:'); g@.execute('create table t (x)')",
        "g@.execute('insert into t values (?)', [i])",
        "g@.execute('select * from t').fetchall()",
    ),
    "hdf5": Ingredient(
        "g@ = files.enter_context(h5py.File(ctx.work / 'x@.h5', 'w'))", "g@[str(i)] = i", "len(g@)"
    ),
    "gzip": Ingredient(
        "raw@ = io.BytesIO(); g@ = gzip.GzipFile(fileobj=raw@, mode='wb', mtime=0)",
        "g@.write(bytes(i))",
        "g@.close(), raw@.getvalue()",
    ),
    "queue": Ingredient("g@ = queue.Queue()", "g@.put(i)", "g@.qsize()"),
    "bounded memo": Ingredient(
        "t@ = 0",
        "t@ += g@(i % 3)",
        "t@",
        "@@functools.lru_cache(8)\ndef g@(k): return random.random()",
    ),
    "by address": Ingredient(
        "keys@ = [[], []]; g@ = {}",
        "g@[id(keys@[i % 2])] = g@.get(id(keys@[i % 2]), 0) + 1",
        "list(g@.values())",
    ),
}
# No variable is to blame for these, or not before the resume.
SUBTLE = {
    "graph across steps": Ingredient(
        "w@ = torch.ones(2, requires_grad=True); t@ = 0",
        "t@ = t@ + (w@ * i).square().sum()",
        "t@.backward(), w@.grad",
    ),
    "temporary folder": Ingredient(
        "d@ = files.enter_context(tempfile.TemporaryDirectory())",
        "open(f'{d@}/{i}', 'w').close()",
        "sorted(os.listdir(d@))",
    ),
    "scratch file": Ingredient(
        "p@ = ctx.out.parents[2] / 'scratch@'; p@.write_text('')",
        "with open(p@, 'a') as s@: s@.write(str(i))",
        "p@.read_text()",
    ),
}
RESUMABLE_LOOPS = [
    "for i in ctx.steps(n):",
    "for i in tqdm.tqdm(ctx.steps(n), file=io.StringIO()):",
    "for i, letter in zip(ctx.steps(n), 'abcdefghijklmnop'):\n    ctx.log(letter=letter)",
    "for i, total in running(ctx, n):\n    ctx.log(total=total)",
    "steps = ctx.steps(n)\nwhile (i := next(steps, None)) is not None:",
    "for k, i in enumerate(ctx.steps(n)):\n    ctx.log(k=k)",
    "for k, (i, total) in enumerate(running(ctx, n)):\n    ctx.log(k=k)",
]
OTHER_LOOPS = [
    "for i, k in zip(ctx.steps(n), (k for k in range(99))):\n    ctx.log(k=k)",
    "for letter, i in zip('abcdefghijklmnop', ctx.steps(n)):\n    ctx.log(letter=letter)",
]
RUNNING = """
def running(ctx, n):
    total = 0
    for i in ctx.steps(n):
        total += i
        yield i, total
"""


def program(ingredients, loop="for i in ctx.steps(n):"):
    """The source of a module with `run(ctx, n)`, which calls `ctx.tick()` at the end of a step."""

    def part(field):
        texts = (getattr(ingredient, field) for ingredient in ingredients)
        return [
            "@".join(piece.replace("@", f"_{number}") for piece in text.split("@@"))
            for number, text in enumerate(texts)
        ]

    body = "\n".join([*part("step"), "ctx.tick()"])
    results = ", ".join(f"({result})" for result in part("result"))
    inner = "\n".join([*part("before"), loop, indent(body, "    "), f"return [{results}]"])
    main = f"""
def run(ctx, n):
    with contextlib.ExitStack() as files:
{indent(inner, " " * 8)}
"""
    return "\n".join([HEADER, RUNNING, *part("module"), main])
