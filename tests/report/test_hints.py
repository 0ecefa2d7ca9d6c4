import os
import subprocess
import sys
from pathlib import Path

import pytest

from hydrarig.cli.hints import completions
from hydrarig.cli.main import VERBS

PROBE = Path(__file__).parents[2] / "examples" / "probe" / "conf"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("rep", ["report", "reproduce"]),
        ("seed=1 rep", []),
        ("sched", ["schedule.", "schedule="]),
        ("env=tabletop/r", ["env=tabletop/reach"]),
        ("-m seed=0,1 codec=bpe,set", ["codec=bpe,set_bpe"]),
        ("data=lerobot data.pa", ["data.path="]),
        ("target=pol", ["target=policy"]),
        ("dry_run=t", ["dry_run=true"]),
        (f"--config-dir {PROBE} +experiment=probe l", ["lr="]),
        ("export --po", ["--pooled"]),
        ("export --format l", ["latex", "lerobot"]),
        ("codec=wrong se", []),
        ("--config-dir ", []),
    ],
)
def test_completions(line, expected, capsys):
    assert completions(f"hydrarig {line}") == expected
    assert capsys.readouterr() == ("", "")


def test_run_ids_are_completed(swept):
    id = swept.points[0]["id"]
    assert completions(f"hydrarig show --store {swept.store} {id[:7]}") == [id]


def test_bash_completes_and_runs_nothing_that_a_file_is_called(tmp_path):
    command = tmp_path / "hydrarig"
    command.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m hydrarig "$@"\n')
    command.chmod(0o755)
    (tmp_path / "h$(>ran)").touch()
    script = """eval "$(hydrarig -sc install=bash)"
    COMP_LINE="hydrarig store=./h" COMP_CWORD=1 hydra_bash_completion; echo "${COMPREPLY[@]}" """
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    shown = subprocess.check_output(["bash", "-c", script], cwd=tmp_path, env=os.environ | path)
    assert shown.split() == [b"store=./hydrarig"]
    assert not (tmp_path / "ran").exists()


def test_help_names_every_verb_and_a_users_presets(rig):
    shown = rig.raw("--config-dir", PROBE, "--help").stdout
    assert set(VERBS) <= set(shown.replace(",", " ").split())
    assert "dmc/reacher_easy" in shown
    assert "probe" in shown
