"""A model that plays one group of episodes."""

from typing import Any

import torch

from .router import Messages
from .sharing import read_once, shared_length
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
        """Episodes share a row of the batch for as long as their tokens are the same, and leave it when they end."""
        end, device = episodes[0].end, self.model.device
        contexts = [tokens.prompt + tokens.completion for tokens in episodes]
        distinct = [context for at, context in enumerate(contexts) if context not in contexts[:at]]
        rows = {number: distinct.index(context) for number, context in enumerate(contexts)}
        shared, longest = shared_length(self.model, distinct), max(map(len, distinct))
        cache = read_once(self.model, distinct[0][:shared], len(distinct))
        # The padding comes after the shared tokens, so that they have the same places in every row.
        ids = torch.tensor([[end] * (longest - len(row)) + row[shared:] for row in distinct], device=device)
        masks = [[1] * shared + [0] * (longest - len(row)) + [1] * (len(row) - shared) for row in distinct]
        mask = torch.tensor(masks, device=device)
        turns: list[list[int]] = [[] for _ in episodes]
        for _ in range(self.turn_tokens):
            chances = self.next_chances(ids, mask, cache)
            # An episode that has ended still draws, so that it does not shift the random numbers of the others.
            drawn = chances[[rows.get(number, 0) for number in range(len(episodes))]].multinomial(1)[:, 0].tolist()
            for number in rows:
                turns[number].append(drawn[number])
            going_on = {number: (row, drawn[number]) for number, row in rows.items() if drawn[number] != end}
            if not going_on:
                break
            branches = sorted(set(going_on.values()))
            rows = {number: branches.index(branch) for number, branch in going_on.items()}
            parents, tokens = torch.tensor(branches, device=device).unbind(dim=1)
            if parents.tolist() != list(range(len(mask))):
                cache.reorder_cache(parents)
            ids, mask = tokens[:, None], torch.nn.functional.pad(mask[parents], (0, 1), value=1)
        return turns

    def next_chances(self, ids: torch.Tensor, mask: torch.Tensor, cache: Any) -> torch.Tensor:
        """The loss takes the turns for samples of the whole distribution, so none of it is cut off."""
        positions = (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -ids.size(1) :]
        output = self.model(ids, attention_mask=mask, position_ids=positions, cache=cache, logits_to_keep=1)
        return torch.softmax(output.logits[:, -1].float() / self.temperature, dim=-1)
