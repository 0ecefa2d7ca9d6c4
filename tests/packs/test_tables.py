import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hydrarig.packs.episodes import SPLITS, PackError
from hydrarig.packs.importers import columns
from hydrarig.packs.importers.base import assign_splits
from hydrarig.packs.importers.npz import Npz
from hydrarig.packs.importers.table import Table

HEADER = "episode,step,time,x,y"
ROWS = [f"{e},{t},{t / 4},{e + t / 8},{-1.5 * t}" for e in range(6) for t in range(3)]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")

SAVED = {
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "padding": CLEAN.replace(",", " , "),
    "decimal commas": GERMAN,
    "quoted decimal commas": "".join(f'"{line}"\n' for line in GERMAN.split()).replace(";", '","'),
    "byte-order mark": "\ufeff" + CLEAN,
    "upper case": CLEAN.upper(),
    "windows": CLEAN.replace("\n", "\r\n"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "title": "Episode, step and pose\nExported today,,,,\n\n" + CLEAN,
    "title and decimal commas": "sep=;\nVersuch 3, episode log\n" + GERMAN,
    "comments": "# " + CLEAN.replace("\n1,0", "\n# again\n1,0"),
    "repeated header": "\n".join([HEADER, *ROWS[:9], HEADER, *ROWS[9:]]),
    "index column": "\n".join([f",{HEADER}", *(f"{n},{row}" for n, row in enumerate(ROWS))]),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "text column": "\n".join([f"{HEADER},note", *(f'{row},"a, b"' for row in ROWS)]),
    "float ids": "\n".join([HEADER, *(row.replace(",", ".0,", 1) for row in ROWS)]),
    "interleaved": "\n".join([HEADER, *ROWS[2::3], *ROWS[::3], *ROWS[1::3]]),
    "unicode minus": CLEAN.replace("-", "−"),
}


@pytest.fixture
def table(tmp_path, imported):
    def run(text, **settings):
        (tmp_path / "table").write_bytes(text.encode() if isinstance(text, str) else text)
        return imported(Table(**settings), tmp_path / "table")

    return run


def test_a_clean_table(table):
    pack = table(CLEAN)
    assert pack.all["2"].actions.tolist() == [[2, 0], [2.125, -1.5], [2.25, -3]]
    assert (pack.fps, pack.meta["action_names"], pack.meta["steps"]) == (4, ["x", "y"], 18)


@pytest.mark.parametrize("way", SAVED)
def test_however_it_is_saved_the_pack_is_the_same(table, way):
    assert table(SAVED[way]).digest == table(CLEAN).digest


def test_parquet_in_small_batches_gives_the_same_pack(tmp_path, table, imported, monkeypatch):
    monkeypatch.setattr(columns, "BATCH_ROWS", 4)
    values = np.array([row.split(",") for row in SAVED["interleaved"].split()[1:]], float)
    pq.write_table(pa.table(dict(zip(HEADER.split(","), values.T))), tmp_path / "t.parquet")
    assert imported(Table(), tmp_path / "t.parquet").digest == table(CLEAN).digest


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("episode;x\n0;1,234\n0;12\n", "'1,234'.* thousands mark is ambiguous"),
        ("episode;x\n0;1.234\n0;12\n", "'1.234'.* thousands mark is ambiguous"),
        ("episode\tx\ty\n0\t1,5\t2.5\n", "decimal mark is ambiguous"),
        ("episode,x\n0,1,5\n", "header of 2 columns"),
        ("episode,x\n0,1\n0,1,5\n", "2 columns, but a row of 3 cells"),
        ("episode,x\n0,1\n0,\n", "column x in data row 2 is ''"),
        ("episode,x\n0,1\n0,nan\n", r"episode 0: actions\[1, 0\] is nan"),
        ("episode,action_0,action_1\n0,1,\n", "column action_1 in data row 1 is ''"),
        ("episode,x\n0,1\n,2\n", "column episode has an empty cell"),
        ("episode,x\n0,1\nTotal,1\n", "'Total', unlike an episode"),
        ("episode,x\na,1\nA,1\n", "are 'a' and 'A' the same"),
        ("episode,x,X\n0,1,2\n", "more than one column named x"),
        ("episode,step,x\n0,0,1\n1,0,1\n0,0,2\n", "episode 0 repeats step 0"),
        ("episode,time,x\n0,0,1\n0,33,1\n", "Set data.fps"),
        ("episode,time,x\n0,0,1\n0,nan,1\n", "time or step that is not a finite"),
        ("run,x\n0,1\n", "data.episode"),
        ("", "no header"),
        ("episode,x\n0,1\n".encode("utf-16"), "save it as CSV UTF-8"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(table, text, message):
    with pytest.raises(PackError, match=message):
        table(text)


def test_a_stated_decimal_mark_settles_thousands(table):
    text = "episode;x\n0;1.234\n0;12\n"
    assert table(text, decimal="comma").all["0"].actions.ravel().tolist() == [1234, 12]
    assert table(text, decimal="point").all["0"].actions.ravel().tolist() == [1.234, 12]
    with pytest.raises(PackError, match="not a number"):
        table("episode;x\n0;1.5\n", decimal="comma")


def test_columns_take_roles_by_name_or_by_setting(table):
    text = "Run,Time (ms),obs_0,Action 0,action_1,reward,done,heat\n7,0,1,2,True,4,0,9\n"
    text += "7,50,5,6,False,8,1,9\n"
    pack = table(text, episode="run")
    wanted = {"actions": [[2, 1], [6, 0]], "states": [[1], [5]], "rewards": [4, 8]}
    assert ({n: a.tolist() for n, a in pack.all["7"].arrays().items()}, pack.fps) == (wanted, 20)
    chosen = table(text, episode="run", actions=("HEAT", "obs*"), states=()).all["7"]
    assert (chosen.actions.tolist(), chosen.states) == ([[9, 1], [9, 5]], None)


def test_a_group_stays_in_one_split(table):
    text = "episode,site,x\n" + "".join(f"{n},s{n % 10},{n}\n" for n in range(30))
    held = {(e.group, e.split) for e in table(text, group_by="site").all.values()}
    assert len(held) == 10
    assert {("s4", "validation"), ("s9", "test")} < held


def test_every_fifth_episode_is_held_out():
    splits = np.array(assign_splits(list(map(str, range(23))), 5))
    assert np.flatnonzero(splits == "validation").tolist() == [4, 14]
    assert np.flatnonzero(splits == "test").tolist() == [9, 19]


@given(st.lists(st.sampled_from("abcdefghijklm"), min_size=1, max_size=40), st.integers(2, 9))
def test_splits_keep_groups_whole_and_are_filled_in_order(groups, every):
    splits = assign_splits(groups, every)
    assert len(set(zip(groups, splits))) == len(set(groups))
    assert set(splits) == set(SPLITS[: len(set(groups))])


@pytest.mark.parametrize("order", ["C", "F"])
def test_npz(tmp_path, imported, order):
    actions = np.array(np.arange(20).reshape(10, 2), order=order)
    arrays = {"states": actions[:, 0] / 2, "episode_ends": [3, 4, 10], "site": ["a", "b", "a"]}
    np.savez_compressed(tmp_path / "a.npz", actions=actions, fps=15, **arrays)
    pack = imported(Npz(group_by="site"), tmp_path / "a.npz")
    np.testing.assert_equal(pack.all["2"].actions, actions[4:])
    assert (pack.all["1"].states.tolist(), pack.fps) == ([[3]], 15)
    assert [pack.all[name].split for name in "012"] == ["train", "validation", "train"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"episode_ends": [2, 3]}, r"episode_ends \(exclusive\) calls for 3 rows"),
        ({"episode_ends": [0, 4]}, "positive and rising"),
        ({"actions": np.array([None] * 4)}, "pickled objects"),
        ({"fps": 0}, "fps must be one positive number"),
    ],
)
def test_broken_npz(tmp_path, imported, changes, message):
    np.savez(tmp_path / "a.npz", **{"actions": np.ones((4, 2)), "episode_ends": [4]} | changes)
    with pytest.raises(PackError, match=message):
        imported(Npz(), tmp_path / "a.npz")
