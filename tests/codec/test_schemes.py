"""The protocol of a scheme, and when its module is loaded."""

import subprocess
import sys
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

from hydrarig.codec import ActionCodec, TwoArmCodec
from hydrarig.codec.schemes import SchemeName, scheme_class
from hydrarig.codec.schemes.base import Scheme
from hydrarig.codec.settings import FitSettings
from tests.codec.walks import fitted, held_out, walks


def test_each_scheme_has_a_class_and_a_config():
    configs = (Path(__file__).parents[2] / "conf/codec").glob("*.yaml")
    assert {path.stem for path in configs} == set(get_args(SchemeName))
    assert all(issubclass(scheme_class(name), Scheme) for name in get_args(SchemeName))


def test_only_the_scheme_in_use_is_imported():
    script = """
import sys, hydrarig.codec
assert "numba" not in sys.modules
from hydrarig.codec import ActionCodec
from hydrarig.codec.schemes import scheme_class
scheme_class("bpe")
print(*(name.rpartition(".")[2] for name in sys.modules if ".codec." in name))
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert loaded & {*get_args(SchemeName), "generation"} == {"bpe"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scheme": "bpe", "beam": 2}, "beam does not apply to the scheme bpe"),
        ({"scheme": "search", "repack": True}, "repack does not apply"),
        ({"scheme": "unified_set_bpe", "spatial_size": 9}, "spatial_size does not apply"),
        ({"spatial_size": 5000}, "spatial_size must be between 1 and 4096"),
        ({"lookahead": 0}, "lookahead must be between"),
        ({"lookahead": 1.5}, "lookahead must be a whole number"),
        ({"vocab_size": None}, "vocab_size must be a whole number"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        FitSettings(horizon=4, **options)


def test_a_sparse_scheme_is_refused_for_two_arms():
    with pytest.raises(ValueError, match="arms must be 1 with sparse_set_bpe"):
        TwoArmCodec(fitted("sparse_set_bpe"))


class Halves(Scheme):
    """Each value is one id: its float16 bits."""

    vocab_size, escape_tokens = 1 << 16, range(0)
    stream = max_tokens = token_cells = None

    def __init__(self, settings, columns):
        self.settings, self.columns, self.report, self.fit_seconds = settings, columns, {}, {}
        self.tolerance, self.orders = np.full(columns.width, 0.01), np.zeros(columns.width, int)

    @classmethod
    def fit(cls, corpus, settings):
        return cls(settings, corpus.columns)

    @classmethod
    def load(cls, settings, columns, arrays):
        return cls(settings, columns)

    def arrays(self):
        return {}

    def encode_block(self, chunks, first_row):
        return [one.astype(np.float16).view(np.uint16).ravel().tolist() for one in chunks.actions]

    def decode(self, tokens, ends, previous, velocity, horizon, active):
        return tokens.astype(np.uint16).view(np.float16).reshape(len(ends), horizon, -1)


def test_a_scheme_needs_neither_quantiser_nor_grammar(monkeypatch, tmp_path):
    monkeypatch.setattr("hydrarig.codec.codec.scheme_class", lambda name: Halves)
    ActionCodec.fit(walks(0), tolerance=0.01, horizon=6).save(tmp_path)
    codec, (chunks, _) = ActionCodec.load(tmp_path), held_out()
    np.testing.assert_allclose(codec.decode(codec.encode(chunks)), chunks, atol=0.01)
    assert codec.score(walks(1))["tokens_per_action"] == 5
