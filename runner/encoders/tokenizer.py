"""CLIP's byte-pair tokenizer, without its padding and its silent truncation."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from runner.errors import InputError

VOCABULARY = 49408


class Tokenizer:
    def __init__(self, context_length: int) -> None:
        self.context_length = context_length
        self._bpe = _byte_pairs()

    def encode(self, prompt: str) -> list[int]:
        """A user's prompt, from start-of-text to end-of-text, whole or not at all."""
        tokens = self._bpe.encode(prompt)
        shown = prompt if len(prompt) <= 80 else f"{prompt[:77]}..."
        if len(tokens) + 2 > self.context_length:
            raise InputError(
                f"The prompt {shown!r} is {len(tokens) + 2} tokens long with its start and end, "
                f"and the model's context length is {self.context_length}."
            )
        if set(tokens) & set(self._bpe.all_special_ids):
            raise InputError(f"The prompt {shown!r} holds a reserved start or end token.")
        return self._enclose(tokens)

    def by_words(self, text: str) -> tuple[int, ...]:
        """`encode` without its checks, and many times faster where words repeat."""
        return tuple(self._enclose([t for word in text.split() for t in word_tokens(word)]))

    def is_plain(self, tokens: Sequence[int]) -> bool:
        """Whether `encode` would have accepted them."""
        fits = len(tokens) <= self.context_length
        return fits and max(tokens[1:-1], default=0) < self._bpe.sot_token_id

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of the positions between the first and the last."""
        return str(self._bpe.decode(tokens[1:-1], stop_at_eos=False)).strip()

    def spelling(self, text: str) -> str:
        """`text` as decoding would spell it: in lower case, with punctuation set apart."""
        return self.decode(self._enclose(self._bpe.encode(text)))

    def encode_again(self, tokens: Sequence[int]) -> list[int]:
        """What the model reads when it is given the text that `tokens` decode to.

        Fragments may merge or split, and the model stops at the first end token. If the text
        would no longer fit the context, the tokens stand for it rather than a truncation.
        """
        inner = self._bpe.encode(self.decode(tokens))
        again = self._enclose(inner if len(inner) + 2 <= self.context_length else tokens[1:-1])
        return again[: again.index(self._bpe.eot_token_id) + 1]

    def _enclose(self, tokens: Sequence[int]) -> list[int]:
        return [self._bpe.sot_token_id, *tokens, self._bpe.eot_token_id]


@lru_cache(maxsize=200_000)
def word_tokens(word: str) -> tuple[int, ...]:
    bpe = _byte_pairs()
    if word.isascii() and word.isalpha():  # it needs no cleaning, which takes most of the time
        return tuple(bpe.encoder[part] for part in bpe.bpe(word.lower()).split(" "))
    return tuple(bpe.encode(word))


@cache
def all_pieces() -> dict[str, int]:
    """Each token that is printable text, with a space after it if it ends a word, and its id."""
    bpe = _byte_pairs()
    pieces = {bpe.decode([id]): id for id in range(bpe.sot_token_id)}
    return {
        piece: id
        for piece, id in pieces.items()
        if piece.strip()
        and piece.isprintable()
        and "\ufffd" not in piece
        and piece == piece.lower()
    }


@cache
def _byte_pairs() -> Any:
    from open_clip.tokenizer import SimpleTokenizer

    return SimpleTokenizer()
