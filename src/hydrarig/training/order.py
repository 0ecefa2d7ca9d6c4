"""The order in which a trainer visits its examples."""

import torch


class EpochOrder:
    """An endless sequence of the indices below `count`, shuffled afresh each epoch.

    An index depends only on the seed and its position, so there is no state to checkpoint.
    """

    def __init__(self, count: int, seed: int) -> None:
        self.count, self.seed = count, seed
        self._generator = torch.Generator().manual_seed(seed)
        self._epoch, self._order = -1, [0]

    def __getitem__(self, position: int) -> int:
        epoch, offset = divmod(position, self.count)
        if epoch < self._epoch:
            self._generator.manual_seed(self.seed)
            self._epoch = -1
        while self._epoch < epoch:
            self._order = torch.randperm(self.count, generator=self._generator).tolist()
            self._epoch += 1
        return self._order[offset]
