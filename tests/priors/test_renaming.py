import pytest
from tokenizers import Tokenizer, decoders, models

from dualprocess.priors.renaming import NewWord, Renamer, Role, as_written, renamed

PIECES = ["?", "▁the", "▁Fro", "Fro", "bo", '▁"', ",", "图", "书", "▁it"]
OTHER, FIRST, REPEAT = Role.OTHER, Role.FIRST, Role.NAME_AGAIN


@pytest.fixture
def renamer():
    tokenizer = Tokenizer(models.WordLevel({piece: at for at, piece in enumerate(PIECES)}, "?"))
    tokenizer.decoder = decoders.Metaspace()
    return Renamer(tokenizer)


def ids(text):
    return [PIECES.index(piece) for piece in text.split()]


def test_a_word_is_renamed_whole_and_in_the_form_that_it_has(renamer):
    spans = renamer.spans(ids('▁the ▁Fro bo , ▁the ▁" Fro bo ▁Fro'))
    passage = renamed(spans, {"Frobo": NewWord(20, 21)})
    assert passage.ids == [1, 20, 6, 1, 5, 21, 2]
    assert passage.roles == [OTHER, FIRST, OTHER, OTHER, OTHER, REPEAT, OTHER]


def test_as_written_each_piece_has_its_words_role(renamer):
    tokens = ids("▁Fro bo , ▁Fro bo")
    passage = as_written(renamer.spans(tokens), ["Frobo"])
    assert passage == (tokens, [FIRST, FIRST, OTHER, REPEAT, REPEAT])


def test_common_short_and_single_words_are_not_chosen(renamer):
    spans = renamer.spans(ids("▁Fro bo ▁Fro ▁Fro bo ▁it ▁it ▁the ▁the , ,"))
    assert renamer.repeated(spans, common=1) == ["Frobo"]


def test_without_spaces_each_token_is_a_word_in_its_one_form(renamer):
    spans = renamer.spans(ids("图 书 , 图"))
    assert renamer.repeated(spans) == ["图"]
    assert renamed(spans, {"图": NewWord(20, 21)}).ids == [20, 8, 6, 20]
