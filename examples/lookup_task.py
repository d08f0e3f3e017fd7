"""A task of your own for the lab:

dualprocess train --task examples/lookup_task.py:Lookup --config examples/lookup.toml
"""

import torch

from dualprocess.synthetic import LabTask


class Lookup(LabTask):
    """Each model reads a list of names and one of them again, and must give the name after it."""

    vocab: int = 100  # Takes --vocab.
    names: int = 3  # Takes --option names=...

    @property
    def length(self):
        return self.names + 2

    @property
    def tokens(self):
        return self.vocab + 20

    @property
    def held_out(self):
        return range(self.vocab, self.tokens)

    def batch(self, step, size):
        return self.draw(self.generator(step), range(self.vocab), size)

    def sets(self, size):
        return {"unseen": self.draw(self.generator("unseen"), self.held_out, size)}

    def draw(self, generator, ids, size):
        names = ids.start + torch.rand(size, len(ids), generator=generator).topk(self.names).indices
        asked = torch.randint(self.names - 1, (size, 1), generator=generator)
        return torch.cat([names, names.gather(1, asked), names.gather(1, asked + 1)], 1)
