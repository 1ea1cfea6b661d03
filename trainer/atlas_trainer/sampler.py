"""A model that plays one group of episodes."""

from typing import Any

import torch

from .router import Messages
from .tokens import Tokens


class Sampler:
    """A `Player`. It keeps the very tokens that were sampled, since their text may not encode to the same ones."""

    def __init__(self, model: Any, tokenizer: Any, turn_tokens: int, temperature: float) -> None:
        self.model, self.tokenizer = model, tokenizer
        self.turn_tokens, self.temperature = turn_tokens, temperature
        self.tokens: dict[int, Tokens] = {}

    def __call__(self, waiting: dict[int, Messages]) -> dict[int, str]:
        for number, conversation in waiting.items():
            if number not in self.tokens:
                self.tokens[number] = Tokens(self.tokenizer, conversation)
            self.tokens[number].observe(conversation)
        turns = self.generate([self.tokens[number] for number in waiting])
        texts = {}
        for number, turn in zip(waiting, turns, strict=True):
            self.tokens[number].write(turn)
            texts[number] = self.tokenizer.decode(turn, skip_special_tokens=True)
        return texts

    @torch.no_grad()
    def generate(self, episodes: list[Tokens]) -> list[list[int]]:
        end = episodes[0].end
        contexts = [tokens.prompt + tokens.completion for tokens in episodes]
        batch = self.tokenizer.pad({"input_ids": contexts}, padding_side="left", return_tensors="pt")
        # The loss takes the turns for samples of the whole distribution, so none of it is cut off.
        sampling = {"do_sample": True, "temperature": self.temperature, "top_k": 0, "top_p": 1.0}
        output = self.model.generate(
            **batch.to(self.model.device),
            **sampling,
            repetition_penalty=1.0,
            max_new_tokens=self.turn_tokens,
            eos_token_id=end,
            pad_token_id=end,
            use_cache=True,
        )
        turns = output[:, batch["input_ids"].shape[1] :].tolist()
        return [turn[: turn.index(end) + 1] if end in turn else turn for turn in turns]
