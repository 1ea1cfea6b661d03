"""The episodes of a group begin alike, and the model reads what they share only once."""

from typing import Any

import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer
from trl.trainer.grpo_trainer import GRPOTrainer

from .tokens import IGNORED


def shared_length(model: Any, sequences: list[list[int]]) -> int:
    """How many of their first tokens can be read once for all. Each sequence keeps at least one of its own."""
    # A sliding window would count the padding that follows the shared tokens, and a recurrent state cannot be split.
    if any(type(layer) is not DynamicLayer for layer in DynamicCache(config=model.config).layers):
        return 0
    most = min(map(len, sequences)) - 1
    return next((at for at in range(most) if len({ids[at] for ids in sequences}) > 1), most)


def read_once(model: Any, ids: list[int], copies: int) -> Any:
    """The keys and values of these tokens, for a batch of `copies`. Gradients flow back through them."""
    cache = DynamicCache(config=model.config)
    if ids:
        model.get_decoder()(torch.tensor([ids], device=model.device), cache=cache, use_cache=True)
        cache.batch_repeat_interleave(copies)
    return cache


class SharingTrainer(GRPOTrainer):
    """Has TRL's loss and gradients, but reads a batch's prompt once, and episodes that are the same once."""

    def _get_per_token_logps_and_entropies(
        self, model: Any, input_ids: torch.Tensor, attention_mask: torch.Tensor, logits_to_keep: int, **more: Any
    ) -> Any:
        inner = self.accelerator.unwrap_model(model)
        shared = shared_length(inner, input_ids[:, :-logits_to_keep].tolist())
        # Checkpointing drops the cache, and the loss that balances experts needs every token.
        if not shared or self.args.activation_checkpointing or self.aux_loss_enabled:
            return super()._get_per_token_logps_and_entropies(model, input_ids, attention_mask, logits_to_keep, **more)
        distinct, places = torch.unique(torch.stack([input_ids, attention_mask], dim=1), dim=0, return_inverse=True)
        ids, mask = distinct.unbind(dim=1)
        with self.accelerator.autocast():
            scored = model(
                input_ids=ids[:, shared:],
                attention_mask=mask,
                cache=read_once(inner, ids[0, :shared].tolist(), len(ids)),
                labels=ids.masked_fill(mask == 0, IGNORED)[:, shared:],
                fused_lm_head=True,
            )
        return scored.log_probs[places, -logits_to_keep:], scored.entropy[places, -logits_to_keep:], None
