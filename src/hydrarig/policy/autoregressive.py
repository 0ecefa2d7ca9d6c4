"""A plain causal transformer over a codec's ids. It knows nothing of what they decode to."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from hydrarig.policy.base import CodecPolicy
from hydrarig.policy.inputs.encoder import Encoder
from hydrarig.policy.layers import ResidualMlp
from hydrarig.policy.observation import Batch, Floats, Observation
from hydrarig.policy.transformer import HEADS, Cache, Layer

PLACES = 256  # with an embedding of their own; later ones share the last
ROUND = 128
SAMPLED_ROWS = 1024  # that `prepare` encodes


class Autoregressive(CodecPolicy):
    """The observation's features are added to every place's embedding.

    One more id than the codec has starts each row, and ends those whose end the codec's mask does
    not show. Tokens are sampled at `temperature`; 0 takes the likeliest.
    """

    loss_name = "token"
    longest: Tensor  # the most ids learned of a row; it also ends rows that have no mask
    stops: Tensor  # whether rows need the extra id to end them

    def __init__(self, *, layers: int = 2, temperature: float = 0.3, **given: Any) -> None:
        super().__init__(**given)
        width, self.stop, self.temperature = self.settings.width, self.codec.vocab_size, temperature
        if width % HEADS or temperature < 0:
            raise ValueError(
                f"policy.width must be a multiple of {HEADS} and policy.model.temperature at "
                f"least 0, got {width} and {temperature}"
            )
        # Ids that count from the last action mean nothing without it.
        counted = np.greater(getattr(self.codec, "orders", 0), 0)
        remembered = (counted | np.array(self.spec.relative)).tolist()
        self.encoder = Encoder(self.settings, self.spec, self.scene_size, remembered=remembered)
        self.context = ResidualMlp(self.encoder.size, 2 * width, width, blocks=2)
        self.ids, self.places = nn.Embedding(self.stop + 1, width), nn.Embedding(PLACES, width)
        for table in (self.ids, self.places):
            nn.init.normal_(table.weight, std=0.3)
        self.layers = nn.ModuleList(Layer(width) for _ in range(layers))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, self.stop + 1))
        self.register_buffer("longest", torch.tensor(PLACES))
        self.register_buffer("stops", torch.tensor(True))

    def prepare(self, sample: Batch) -> None:
        self.encoder.fit(sample.observation)
        boundary = sample.observation.boundary(self.codec)
        boundary = {k: v if v is None else v[:SAMPLED_ROWS] for k, v in boundary.items()}
        rows = self.codec.encode(sample.actions[:SAMPLED_ROWS], **boundary)
        lengths = [len(row) + 1 for row in rows]
        self.longest.fill_(max(lengths))
        if hasattr(self.codec, "stream"):
            (stream := self.codec.stream(**boundary)).extend(rows)
            self.stops.fill_(not stream.done.all())
            # A rare long row would pad every batch that holds it.
            self.longest.fill_(int(np.quantile(lengths, 0.99)))

    def loss(self, batch: Batch) -> Tensor:
        rows = self.codec.encode(batch.actions, **batch.observation.boundary(self.codec))
        nats, owners = self._nats(batch.observation, rows, int(self.longest))
        # What is held past an episode's end was not demonstrated, yet cannot be masked in ids.
        weights = self.tensor(batch.happened.mean(axis=1))[owners]
        return (nats * weights).sum() / weights.sum()

    @torch.no_grad()
    def surprise(self, observation: Observation, rows: list[list[int]]) -> NDArray[np.float64]:
        nats, owners = self._nats(observation, rows, None)
        return np.bincount(owners.cpu().numpy(), nats.cpu().numpy(), len(rows)).astype(float)

    def _nats(
        self, observation: Observation, rows: list[list[int]], most: int | None
    ) -> tuple[Tensor, Tensor]:
        """Each id's negative log-likelihood and its row, both [N]."""
        end = [self.stop] * bool(self.stops)
        rows = [[self.stop, *[*row, *end][:most]] for row in rows]
        padded = np.full((len(rows), max(map(len, rows))), -1)
        for line, row in zip(padded, rows):
            line[: len(row)] = row
        ids = torch.as_tensor(padded, device=self.longest.device)
        present = ids[:, 1:] >= 0
        # CPU kernels are compiled for each shape, so some padding makes the count a round one.
        present |= (~present).flatten().cumsum(0).view_as(present) <= -present.sum() % ROUND
        owners, places = present.nonzero(as_tuple=True)
        context = self.context(self.encoder(observation)).index_select(0, owners)
        tokens = self._embed(context, ids[owners, places].clamp(min=0), places)
        for layer in self.layers:
            tokens = layer(tokens, present)
        logits = self.head(tokens).float()
        wanted = ids[owners, places + 1]
        nats = cross_entropy(logits, wanted, ignore_index=-1, reduction="none")
        return nats[wanted >= 0], owners[wanted >= 0]

    def _embed(self, context: Tensor, ids: Tensor, places: Tensor) -> Tensor:
        return context + self.ids(ids) + self.places(places.clamp(max=PLACES - 1))

    @torch.no_grad()
    def tokens(self, observation: Observation) -> list[list[int]]:
        context, generators = self.context(self.encoder(observation)), observation.generators()
        masked = hasattr(self.codec, "stream")
        stream = self.codec.stream(**observation.boundary(self.codec)) if masked else None
        caches: list[Cache] = [[] for _ in self.layers]
        ids, writing = np.full(len(context), self.stop), np.ones(len(context), bool)
        turns: list[NDArray] = []
        while writing.any():
            given = torch.as_tensor(ids, device=context.device)
            tokens = self._embed(context, given, torch.full_like(given, len(turns)))
            for layer, cache in zip(self.layers, caches):
                tokens = layer.extend(tokens, cache)  # type: ignore[operator]
            logits = self.head(tokens).cpu().numpy()
            if stream:
                logits[~self._legal(stream)] = -np.inf
            ids = self._sample(logits, np.array([rng.random() for rng in generators]))
            writing &= ids != self.stop
            turns.append(np.where(writing, ids, -1))
            if stream:
                stream.push(turns[-1])
            writing &= ~stream.done if stream else len(turns) + 1 < int(self.longest)
        return [row[row >= 0].tolist() for row in np.transpose(turns)]

    def _legal(self, stream: Any) -> NDArray[np.bool_]:
        """[B, V + 1]. Escapes are left out: they spell jumps beyond anything demonstrated."""
        stop = getattr(stream, "can_stop", stream.done) if self.stops else stream.done
        legal = np.column_stack([stream.mask(), stop])
        legal[:, list(getattr(self.codec, "escape_tokens", ()))] = False
        return legal

    def _sample(self, logits: Floats, draws: Floats) -> NDArray[np.intp]:
        if not self.temperature:
            return logits.argmax(axis=1)
        odds = np.exp((logits - logits.max(axis=1, keepdims=True)) / self.temperature)
        totals = odds.cumsum(axis=1, dtype=np.float64)
        return (totals <= draws[:, None] * totals[:, -1:]).sum(axis=1)

    def predict(self, observation: Observation) -> Floats:
        if hasattr(self.codec, "stream"):
            return super().predict(observation)
        # Without a mask a row may mean nothing. Its episode then holds the last action.
        rows, boundary = self.tokens(observation), observation.boundary(self.codec)
        self.token_counts = [len(row) for row in rows]
        chunks = observation.previous[:, None].repeat(self.spec.horizon, axis=1).astype(float)
        for at, row in enumerate(rows):
            with suppress(ValueError):
                own = {k: v if v is None else v[at : at + 1] for k, v in boundary.items()}
                chunks[at] = self.codec.decode([row], **own)[0]
        return chunks
