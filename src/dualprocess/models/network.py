"""Running any Hugging Face encoder or decoder."""

import inspect
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from ..common import draws
from ..common.errors import InputError
from ..forgetting.prior import TokenPrior
from ..forgetting.tables.lookup import name_of
from ..forgetting.tables.scale import initial_std
from .encoding import Encoded
from .predictions import logit_tiles
from .products import FastLinears


class NotFinite(ArithmeticError):
    """The model gives NaN or infinity."""


class Unseen:
    """Numbered random vectors that stand for tokens the model never met.

    Without `std` they have the scale at which `pretrain` last drew rows, else the initial one.
    With a `prior` they are its draws.
    """

    def __init__(
        self,
        network: "Network",
        std: float | str | None,
        seed: int,
        prior: TokenPrior | None = None,
    ) -> None:
        self._seed, self._drawn_from = seed, prior
        std = std or getattr(network.model.config, "dualprocess", {}).get("std", "init")
        self._model, self._rows, self._std = network.model, network.embeddings.weight, std
        self._key = draws.stream_key(seed, "probe/unseen")

    @cached_property
    def std(self) -> float:
        if self._std == "init":
            return initial_std(self._model, name_of(self._model, self._rows))
        return float(self._rows.detach().std() if self._std == "table" else self._std)

    def __call__(self, numbers: Tensor) -> Tensor:
        if self._drawn_from:
            drawn = self._drawn_from.draw(numbers, seed=self._seed, use="probe")
            return drawn["input"].to(numbers.device)
        return draws.normal(self._key, 0, numbers, self._rows.shape[1]) * self.std


class Network:
    """A model in evaluation mode with its tokenizer. Neither is ever edited.

    Of an encoder-decoder model, the encoder is read.
    """

    def __init__(self, model: Any, tokenizer: Any, *, decoder: bool) -> None:
        self.model, self.tokenizer, self.decoder = model.eval(), tokenizer, decoder
        self.config = model.config.get_text_config()
        self.device: torch.device = model.device
        self._body = model.get_encoder() if model.config.is_encoder_decoder else model.base_model
        self.embeddings = self._body.get_input_embeddings()
        if not isinstance(self.embeddings, nn.Embedding):
            raise InputError(f"{type(model).__name__} has no token table, so it does not read text")
        if not getattr(tokenizer, "is_fast", False):
            raise InputError(
                f"{type(tokenizer).__name__} gives no character offsets for its tokens"
            )
        self.max_tokens = self._max_tokens()
        self._last_block = self._find_last_block()

    @torch.no_grad()
    def streams(self, batch: Sequence[Encoded], unseen: Unseen) -> list[Tensor]:
        """The residual stream before the first block and after each: `[batch, tokens, width]`."""
        outputs: list[Any] = []
        with ExitStack() as hooks:
            hooks.enter_context(self._feeding(batch, unseen))
            if self._last_block is not None:
                keep = self._last_block.register_forward_hook(lambda *call: outputs.append(call[2]))
                hooks.enter_context(keep)
            inputs = self._inputs(batch, self._body, use_cache=False)
            with FastLinears():
                states = list(self._body(**inputs, output_hidden_states=True).hidden_states)
        if outputs:  # Many models report their last state only after a final norm.
            last = outputs[-1] if isinstance(outputs[-1], Tensor) else outputs[-1][0]
            states[-1] = last if last.shape == states[0].shape else states[-1]
        if any(state.shape != states[0].shape for state in states):
            raise InputError(f"the layers of {type(self.model).__name__} differ in shape")
        return states

    @torch.no_grad()
    def next_logits(self, batch: Sequence[Encoded], unseen: Unseen) -> Tensor:
        """The logits after the last token of equally long sequences: `[batch, vocabulary]`."""
        inputs = self._inputs(batch, self.model, use_cache=False, logits_to_keep=1)
        with self._feeding(batch, unseen), FastLinears():
            return self.model(**inputs).logits[:, -1]

    @torch.no_grad()
    def guesses(
        self, ids: Tensor, labels: Tensor, options: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The loss and the likeliest token, at each place of `[batch, tokens]` that has a label.

        With `options`, `[labels, count]`, it is the likeliest of those.
        """
        losses, likeliest = self._guesses(ids.to(self.device), labels.to(self.device), options)
        if losses.isnan().any():
            raise NotFinite
        return losses.cpu(), likeliest.cpu()

    def fingerprint(self) -> str:
        """Equal for equal weights, however they were stored."""
        sums = [0, 1]
        for _, weights in sorted(self._body.named_parameters()):
            content = weights.detach().float().cpu().contiguous().numpy().data
            sums = [zlib.crc32(content, sums[0]), zlib.adler32(content, sums[1])]
        # The prefix keeps spreadsheets from reading a number.
        return f"w{sums[0]:08x}{sums[1]:08x}"

    def _guesses(
        self, ids: Tensor, labels: Tensor, options: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        scored, chosen, start = [], [], 0
        for logits, right in logit_tiles(self.model, {"input_ids": ids, "labels": labels}):
            scored.append(nn.functional.cross_entropy(logits, right, reduction="none"))
            if options is None:
                chosen.append(logits.argmax(1))
            else:
                own = options[start : start + len(right)].to(self.device)
                chosen.append(own.gather(1, logits.gather(1, own).argmax(1, keepdim=True))[:, 0])
            start += len(right)
        return torch.cat(scored), torch.cat(chosen)

    def _inputs(
        self, batch: Sequence[Encoded], module: nn.Module, **options: Any
    ) -> dict[str, Any]:
        """Pad on the right, so that no position moves. `options` go to modules that take them."""
        rows = [torch.from_numpy(tokens.ids).long() for tokens in batch]
        ids = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1)
        if int(ids.max()) >= self.embeddings.num_embeddings:
            raise InputError(
                f"the tokenizer does not fit the model: it gives token {int(ids.max()):,}, and the "
                f"model has {self.embeddings.num_embeddings:,}"
            )
        mask = ids >= 0
        ids = ids.where(mask, self.embeddings.padding_idx or 0)
        taken = inspect.signature(module.forward).parameters
        return {
            "input_ids": ids.to(self.device),
            "attention_mask": mask.long().to(self.device),
            **{name: value for name, value in options.items() if name in taken},
        }

    def _feeding(self, batch: Sequence[Encoded], unseen: Unseen) -> AbstractContextManager[None]:
        places = [(row, *pair) for row, tokens in enumerate(batch) for pair in tokens.unseen]
        return self.feeding(torch.tensor(places), unseen) if places else nullcontext()

    @contextmanager
    def feeding(self, places: Tensor, unseen: Unseen) -> Iterator[None]:
        """Read random vectors, as if the table held them. A place is a row, column and number."""
        rows, columns, numbers = places.to(self.device).T
        # Look them up through the module itself, which may scale what it returns. The first rows
        # are spare, as the module insists that its padding row exists.
        spare = (self.embeddings.padding_idx or 0) + 1
        table = nn.functional.pad(unseen(numbers), (0, 0, spare, 0)).to(self.embeddings.weight)
        ids = torch.arange(spare, len(table), device=self.device)
        vectors = torch.func.functional_call(self.embeddings, {"weight": table}, (ids,))
        with self.embeddings.register_forward_hook(
            lambda _module, _ids, found: found.index_put((rows, columns), vectors)
        ):
            yield

    def _find_last_block(self) -> nn.Module | None:
        """The blocks are the largest list with one module per layer. Shared layers have none."""
        depth = getattr(self.config, "num_hidden_layers", None)
        lists = [
            m for m in self._body.modules() if isinstance(m, nn.ModuleList) and len(m) == depth
        ]
        sizes = [sum(weights.numel() for weights in found.parameters()) for found in lists]
        return lists[sizes.index(max(sizes))][-1] if lists else None

    def _max_tokens(self) -> int:
        positions = getattr(self.config, "max_position_embeddings", None) or 0
        for table in self._body.modules():
            # RoBERTa and its relatives count positions from after the padding row.
            other = isinstance(table, nn.Embedding) and table is not self.embeddings
            if other and table.num_embeddings == positions and table.padding_idx is not None:
                return positions - table.padding_idx - 1
        return positions if positions > 0 else int(self.tokenizer.model_max_length)
