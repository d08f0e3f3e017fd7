"""What each row stands for, in tokenizers of several families."""

import pytest
import tokenizers as tk
from transformers import PreTrainedTokenizerFast

from dualprocess.auditing.kinds import token_kinds
from tests.probing import tiny


def kinds_of(core, spare=0):
    found = token_kinds(
        PreTrainedTokenizerFast(tokenizer_object=core), core.get_vocab_size() + spare
    )
    return dict(zip(found.texts, found.kinds, strict=True)), found


def test_byte_level_tokens_and_a_merge_that_never_happens():
    pieces = [*sorted(tk.pre_tokenizers.ByteLevel.alphabet()), "ab", "bc", "abc", "Ġa", "Ã©", "âĢ"]
    merges = [("a", "b"), ("b", "c"), ("a", "bc"), ("Ġ", "a"), ("Ã", "©"), ("â", "Ģ")]
    core = tk.Tokenizer(tk.models.BPE({piece: at for at, piece in enumerate(pieces)}, merges))
    core.pre_tokenizer = tk.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tk.decoders.ByteLevel()
    core.add_special_tokens(["<end>"])
    core.add_tokens(["\r\n"])
    kinds, found = kinds_of(core, spare=2)
    assert [text for text in kinds if kinds[text] == "unreachable"] == ["abc"]
    assert {kinds[text] for text in ("ab", " a", "é", "\n", "\\x0d\n")} == {"ordinary"}
    assert {kinds[text] for text in ("\\xc3", "\\xe2\\x80", "\\x00")} == {"byte"}
    assert (kinds["<end>"], found.ids("padding").tolist()) == ("special", [264, 265])
    never = {found.texts[token] for token in found.impossible}
    assert never == {f"\\x{byte:x}" for byte in (0xC0, 0xC1, *range(0xF5, 0x100))}


def test_fallback_bytes_and_a_space_that_a_decoder_drops_at_the_start():
    pieces = ["<0xFF>", "<0x41>", "▁", "a", "▁a"]
    model = tk.models.BPE({p: at for at, p in enumerate(pieces)}, [("▁", "a")], byte_fallback=True)
    core = tk.Tokenizer(model)
    core.pre_tokenizer = tk.pre_tokenizers.Metaspace()
    core.decoder = tk.decoders.Sequence([tk.decoders.ByteFallback(), tk.decoders.Metaspace()])
    kinds, found = kinds_of(core)
    assert (kinds["\\xff"], kinds["\\x41"], kinds[" a"]) == ("byte", "byte", "ordinary")
    assert found.impossible.tolist() == [0]


def test_word_pieces_that_the_normaliser_or_the_splitter_rules_out():
    pieces = ["[UNK]", "q", "cat", "##s", "Cat", "[unused0]"]
    core = tk.Tokenizer(tk.models.WordPiece({piece: at for at, piece in enumerate(pieces)}))
    core.normalizer = tk.normalizers.BertNormalizer()
    core.pre_tokenizer, core.decoder = tk.pre_tokenizers.BertPreTokenizer(), tk.decoders.WordPiece()
    core.add_special_tokens(["[UNK]"])
    assert kinds_of(core)[1].kinds.tolist() == ["special", *["ordinary"] * 3, *["unreachable"] * 2]


@pytest.mark.parametrize("kind", tiny.TOKENIZERS)
def test_no_token_that_a_text_gives_is_called_unreachable(kind):
    tokenizer = tiny.tokenizer(kind)
    ids = tokenizer(" ".join(["The", *tiny.NOUNS, *tiny.ADJECTIVES]))["input_ids"]
    assert set(token_kinds(tokenizer, len(tokenizer)).kinds[ids]) == {"ordinary", "special"} - (
        {"special"} if kind == "bytes" else set()
    )
