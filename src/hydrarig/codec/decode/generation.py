"""Constrains Hugging Face `generate` to legal action streams, without importing torch."""

from typing import Any

import numpy as np

from hydrarig.codec.arrays import Longs
from hydrarig.codec.bimanual import TwoArmCodec
from hydrarig.codec.codec import ActionCodec


class ActionLogitsProcessor:
    """Allows one chunk of action tokens after the prompt, and then the end-of-sequence token.

    Codec id i is model id `offset + i`. It serves greedy, sampled and beam search, and can be
    used for one `generate` call after another: `prompt_length` is where the chunk begins in
    `input_ids`. `stream_options` are `horizon` and `active`, as in `ActionCodec.stream`.
    """

    def __init__(
        self,
        codec: ActionCodec | TwoArmCodec,
        *,
        prompt_length: int,
        eos_token_id: int,
        offset: int = 0,
        escapes: bool = True,
        **stream_options: Any,
    ) -> None:
        if offset < 0 or offset <= eos_token_id < offset + codec.vocab_size:
            raise ValueError(
                f"offset {offset} puts the {codec.vocab_size} action ids below 0, "
                f"or over eos_token_id {eos_token_id}"
            )
        self.codec, self.prompt_length, self.eos_token_id = codec, prompt_length, eos_token_id
        self.offset, self.escapes, self.stream_options = offset, escapes, stream_options
        self._stream: Any = None
        self._legal = np.zeros((0, codec.vocab_size), bool)
        self._rows: dict[bytes, int] = {}  # the stream's row for each prefix last seen

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        """`scores` [B, model vocabulary], with every illegal token at minus infinity."""
        last = self.offset + self.codec.vocab_size
        if scores.shape[1] <= max(last - 1, self.eos_token_id):
            raise ValueError(
                f"the model has {scores.shape[1]} ids, too few for action ids up to {last - 1}"
            )
        tokens = self._codec_ids(np.array(input_ids[:, self.prompt_length :].tolist(), np.int64))
        ended = np.count_nonzero(tokens < 0, axis=1) > 0
        stream = self._advance(tokens)
        legal = stream.mask()
        if not self.escapes:
            legal[:, self.codec.escape_tokens] = False
        self._legal = legal
        banned = np.ones(tuple(scores.shape), bool)
        banned[:, self.offset : last] = ~legal | ended[:, None]
        banned[:, self.eos_token_id] = ~(stream.can_stop | ended)
        return scores.masked_fill(scores.new_tensor(banned).bool(), -np.inf)

    def rows(self, sequences: Any) -> list[list[int]]:
        """The codec's ids in each of the `sequences` that `generate` returned, for `decode`."""
        tokens = self._codec_ids(np.array(sequences[:, self.prompt_length :].tolist(), np.int64))
        return [row[row >= 0].tolist() for row in tokens]

    def _codec_ids(self, generated: Longs) -> Longs:
        """Codec ids, and -1 from the first other token on."""
        tokens = generated - self.offset
        foreign = (tokens < 0) | (tokens >= self.codec.vocab_size)
        return np.where(np.logical_or.accumulate(foreign, axis=1), -1, tokens)

    def _advance(self, tokens: Longs) -> Any:
        parents = [self._rows.get(row[:-1].tobytes(), -1) for row in tokens]
        if tokens.shape[1] and min(parents) >= 0:
            self._stream.reorder(parents)
            # If beams outnumber legal tokens, some took a banned one; they score -inf, so skip it.
            newest = tokens[:, -1]
            self._stream.push(np.where(self._legal[parents, newest], newest, -1))
        else:
            width = len(self.stream_options.get("active") or range(self.codec.width))
            # Legality does not depend on the preceding action, and ones are a valid rotation.
            self._stream = self.codec.stream(np.ones((len(tokens), width)), **self.stream_options)
            self._stream.extend([row[row >= 0] for row in tokens])
        self._rows = {row.tobytes(): index for index, row in enumerate(tokens)}
        return self._stream
