"""What can be had without training for new tokens: a fitted pointer, a fitted cache, and counts.

Each gives `Odds` as `OpenModel.odds` does, so one function scores them all. A `base` is a function
from `(tokens, asked)` to log-probabilities over the vocabulary, `unknown` among them.
"""

import numpy as np
import torch
from scipy import sparse
from torch.nn.functional import pad

from dualprocess.common.labels import IGNORED
from dualprocess.models.odds import NEVER, Odds
from dualprocess.models.open_model import NEW

DISCOUNT = 0.9


def network(model):
    """The base of a model that was trained with one row for all that is new."""
    unknown = model.vocabulary.unknown
    never = torch.tensor([token for token in model.vocabulary.special if token != unknown])

    def base(tokens, asked):
        logits = model.body(input_ids=tokens.where(tokens < NEW, unknown)).logits[asked]
        return logits.index_fill(1, never, NEVER).log_softmax(1)

    return base


def trigrams(batches, vocab, unknown):
    """The base of an interpolated Kneser-Ney model."""

    def contexts(tokens):
        tokens = tokens.where(tokens < NEW, unknown)
        return pad(tokens, (1, -1)) * vocab + tokens

    seen = [(contexts(b["tokens"]), b["labels"], b["labels"] != IGNORED) for b in batches]
    pairs = torch.cat([context[asked] for context, _, asked in seen]).numpy()
    after = torch.cat([labels[asked] for _, labels, asked in seen]).numpy()
    after = np.where(after < NEW, after, unknown)

    def table(rows, columns, height):
        return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), (height, vocab))

    three = table(pairs, after, vocab**2)
    two = table(three.nonzero()[0] % vocab, three.nonzero()[1], vocab)
    one = torch.from_numpy(np.bincount(two.nonzero()[1], minlength=vocab) + 0.1).float()

    def base(tokens, asked):
        shares, context = one / one.sum(), contexts(tokens)[asked].numpy()
        for counts in (two[context % vocab], three[context]):
            counts = torch.from_numpy(counts.toarray())
            kept, total = (counts - DISCOUNT).clamp(min=0), counts.sum(1, keepdim=True)
            kept /= total.clamp(min=1)
            shares = kept + (1 - kept.sum(1, keepdim=True)) * shares
        return shares.log()

    return base


def features(tokens, asked):
    """`[events, place, 5]`, what each place holds, and whether it lies in the past."""
    places = torch.arange(tokens.shape[1])
    rows, at = asked.nonzero().T
    gap, held = at[:, None] + 1 - places, tokens[rows]
    one = pad(held, (1, -1), value=-1) == tokens[rows, at, None]
    two = one & (pad(held, (2, -2), value=-1) == tokens[rows, at - 1, None])
    found = torch.stack([gap.clamp(min=1).log(), gap == 1, gap == 2, one, two], 2)
    return found, held, (gap > 0) & (places > 0)


def shared(weights, found, allowed):
    """Log-shares of the allowed places and of one more slot, by six weights."""
    scores = (found @ weights[:5]).where(allowed, NEVER)
    shares = torch.cat([scores, weights[5].expand(len(scores), 1)], 1).log_softmax(1)
    return shares[:, :-1], shares[:, -1:]


def pointing(base, unknown, pointer, cache=None):
    """The pointer shares out `unknown`. The cache takes a share of all, for known tokens."""

    def odds(tokens, asked):
        rows, (found, held, past) = base(tokens, asked), features(tokens, asked)
        places, first = shared(pointer, found, past & (held >= NEW))
        places = places + rows[:, unknown, None]
        rows[:, unknown] += first[:, 0]
        if cache is not None:
            cached, rest = shared(cache, found, past & (held < NEW))
            rows, places = rows + rest, torch.logaddexp(places + rest, cached)
        return Odds(rows, places, held, unknown)

    return odds


def fit(base, batches, unknown):
    """The weights of the pointer and of the cache, by maximum likelihood."""
    parts = []
    for batch in batches:
        tokens, asked = batch["tokens"], batch["labels"] != IGNORED
        (found, held, past), targets = features(tokens, asked), batch["labels"][asked, None]
        with torch.no_grad():
            base_score = base(tokens, asked).gather(1, targets.where(targets < NEW, unknown))
        parts.append((found, held >= NEW, past, held == targets, base_score, targets[:, 0] >= NEW))

    def pointer_loss(weights, found, is_new, past, right, base_score, new):
        places, slot = shared(weights, found[new], (past & is_new)[new])
        right = (right & past)[new]
        return -places.where(right, NEVER).logsumexp(1).where(right.any(1), slot[:, 0]).sum()

    def cache_loss(weights, found, is_new, past, right, base_score, new):
        places, slot = shared(weights, found, past & ~is_new)
        return -torch.cat([places.where(right, NEVER), slot + base_score], 1).logsumexp(1).sum()

    def fitted(loss):
        weights = torch.tensor([-0.5, 0, 0, 1, 1, 2], requires_grad=True)
        optimizer = torch.optim.LBFGS([weights], max_iter=25, line_search_fn="strong_wolfe")

        def closure():
            optimizer.zero_grad()
            total = sum(loss(weights, *part) for part in parts) / len(parts)
            total.backward()
            return total

        optimizer.step(closure)
        return weights.detach()

    return fitted(pointer_loss), fitted(cache_loss)
