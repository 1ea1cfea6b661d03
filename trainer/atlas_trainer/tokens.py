"""An episode as one sequence of tokens, with a mask on all that the model did not write."""

from typing import Any

from .router import Episode, Messages

# The label of a token that carries no loss.
IGNORED = -100
# Stands for a turn while the chat template is rendered, to find what the template puts after it.
PLACEHOLDER = "\ue000turn\ue000"
# As in the router: inside text that spells a control token, it changes the tokens and not the look.
ZERO_WIDTH_SPACE = "\u200b"


class Tokens:
    def __init__(self, tokenizer: Any, opening: Messages) -> None:
        self.tokenizer = tokenizer
        self.opening = opening
        self.prompt = self.encode(self.render(opening))
        self.completion: list[int] = []
        # 1 for each token of `completion` that the model wrote.
        self.mask: list[int] = []
        self.messages_seen = len(opening)
        # The token that closes a turn. In some templates it is not the one that ends a text.
        added = tokenizer.added_tokens_decoder
        following = self.after_turn([{"role": "user", "content": "Go on."}])
        self.end = next((token for token in following if token in added), tokenizer.eos_token_id)

    @classmethod
    def of(cls, tokenizer: Any, episode: Episode) -> "Tokens":
        tokens = cls(tokenizer, episode.prompt)
        for at, message in enumerate(episode.completion):
            if message["role"] == "assistant":
                tokens.observe(episode.prompt + episode.completion[:at])
                tokens.write([*tokens.encode(tokens.inert(message["content"])), tokens.end])
        return tokens

    def write(self, turn: list[int]) -> None:
        self.completion += turn
        self.mask += [1] * len(turn)

    def observe(self, conversation: Messages) -> None:
        """Adds what has followed the model's last turn, up to the start of its next."""
        if not self.completion:
            return
        news = conversation[self.messages_seen + 1 :]
        self.messages_seen = len(conversation)
        ids = self.after_turn(news)
        # A turn that was not cut short has closed itself.
        if ids[0] == self.completion[-1] == self.end:
            ids = ids[1:]
        self.completion += ids
        self.mask += [0] * len(ids)

    def after_turn(self, news: Messages) -> list[int]:
        rendered = self.render([*self.opening, {"role": "assistant", "content": PLACEHOLDER}, *news])
        return self.encode(rendered.partition(PLACEHOLDER)[2])

    def render(self, messages: Messages) -> str:
        turns = [message | {"content": self.inert(message["content"])} for message in messages]
        return str(self.tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True))

    def inert(self, text: str) -> str:
        for token in self.tokenizer.added_tokens_decoder.values():
            if token.special:
                text = text.replace(token.content, token.content[0] + ZERO_WIDTH_SPACE + token.content[1:])
        return text

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))
