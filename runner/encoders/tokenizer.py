"""CLIP's byte-pair tokenizer, without its padding and its silent truncation."""

from collections.abc import Sequence
from functools import cache

from open_clip.tokenizer import SimpleTokenizer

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


@cache
def _byte_pairs() -> SimpleTokenizer:
    return SimpleTokenizer()
