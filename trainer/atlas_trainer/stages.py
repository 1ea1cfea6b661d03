"""The two stages of training. Each fits a LoRA adapter, resumes from its last checkpoint, and writes a merged model."""

import itertools
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl.models.utils import unwrap_model_for_generation
from trl.trainer.grpo_config import GRPOConfig
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

from .patience import Patience
from .router import Episode, Router
from .sampler import Sampler
from .sharing import SharingTrainer
from .tokens import IGNORED, Tokens

LORA_RANK = 16
# A kill loses this many steps at most.
SAVE_STEPS = 10


@dataclass
class Settings:
    epochs: float = 2
    warm_rate: float = 1e-3
    # Small, since a step on a CPU takes seconds for each episode.
    warm_batch: int = 4
    steps: int = 250
    group: int = 8
    # A larger one is faster, but long episodes would not fit in memory together.
    batch: int = 1
    rate: float = 5e-5
    # A step has one task. So Adam's first steps, which are all of full size, and momentum, which repeats a step, can
    # fix the model on what suited a few tasks before it has learned to tell tasks apart.
    ramp: float = 0.2
    momentum: float = 0.0
    # Below the spread of a group of 8 in which one episode is right, and far above that of a difference in cost.
    least_spread: float = 0.25
    # As in the paper.
    kl: float = 0.001
    temperature: float = 1.0
    turn_tokens: int = 200
    bf16: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        """TRL would refuse some of these only after the warm start, and with others would learn nothing."""
        for name in ("epochs", "warm_rate", "warm_batch", "rate", "least_spread", "temperature", "turn_tokens"):
            if not getattr(self, name) > 0:
                raise ValueError(f"--{name.replace('_', '-')} must be above 0")
        for name, least in (("steps", 0), ("kl", 0), ("group", 2), ("batch", 1)):
            if not getattr(self, name) >= least:
                raise ValueError(f"--{name} must be at least {least}")
        for name in ("ramp", "momentum"):
            if not 0 <= getattr(self, name) < 1:
                raise ValueError(f"--{name} must be at least 0, and below 1")
        if self.group % self.batch:
            raise ValueError("--batch must be a divisor of --group")


def warm_trainer(source: str, episodes: list[Episode], out: Path, settings: Settings) -> SFTTrainer:
    model, tokenizer = load(source)
    config = SFTConfig(
        **shared_config(out, settings),
        num_train_epochs=settings.epochs,
        learning_rate=settings.warm_rate,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=settings.warm_batch,
        max_length=None,
    )
    examples = Dataset.from_list([labelled(Tokens.of(tokenizer, episode)) for episode in episodes])
    return SFTTrainer(model, config, train_dataset=examples, processing_class=tokenizer, peft_config=lora())


def labelled(tokens: Tokens) -> dict[str, list[int]]:
    own = [token if is_own else IGNORED for token, is_own in zip(tokens.completion, tokens.mask, strict=True)]
    return {"input_ids": tokens.prompt + tokens.completion, "labels": [IGNORED] * len(tokens.prompt) + own}


class GroupTrainer(SharingTrainer):
    """Divides a group's advantages by their standard deviation, or by `least_spread` if that is more.

    Unscaled, a right choice that has grown rare pulls too weakly to come back. With TRL's scaling, which has no such
    floor, a group that differs only by a cent is as loud as one that differs by right and wrong.
    """

    def __init__(self, *arguments: Any, least_spread: float, **more: Any) -> None:
        super().__init__(*arguments, **more)
        self.least_spread = least_spread

    def _generate_and_score_completions(self, inputs: list[dict[str, Any]]) -> dict[str, Any]:
        group = super()._generate_and_score_completions(inputs)
        return group | {"advantages": group["advantages"] / group["advantages"].std().clamp(min=self.least_spread)}


def grpo_trainer(source: str, tasks: list[str], router: Router, out: Path, settings: Settings) -> GroupTrainer:
    """Each process plays one whole group for each step."""

    def play(current: Any, count: int, task: str) -> tuple[list[Episode], Sampler]:
        sampler = Sampler(current.get_base_model(), tokenizer, settings.turn_tokens, settings.temperature)
        return router.play(task, count, sampler), sampler

    def play_this_or_next(current: Any, count: int, task: str) -> tuple[list[Episode], Sampler]:
        patience = Patience()
        while (played := patience.play(task, partial(play, current, count))) is None:
            task = tasks[(tasks.index(task) + 1) % len(tasks)]
        return played

    def rollout(prompts: list[str], trainer: Any) -> dict[str, Any]:
        episodes, tokens = [], []
        with unwrap_model_for_generation(trainer.model_wrapped, trainer.accelerator) as current:
            for task, group in itertools.groupby(prompts):
                played, sampler = play_this_or_next(current, len(list(group)), task)
                episodes += played
                tokens += [sampler.tokens[number] for number in range(len(played))]
        return {
            "prompt_ids": [one.prompt for one in tokens],
            "completion_ids": [one.completion for one in tokens],
            "env_mask": [one.mask for one in tokens],
            "logprobs": None,
            "episode": episodes,
        }

    model, tokenizer = load(source)
    config = GRPOConfig(
        **shared_config(out, settings),
        max_steps=settings.steps,
        learning_rate=settings.rate,
        warmup_steps=int(settings.ramp * settings.steps),
        adam_beta1=settings.momentum,
        num_generations=settings.group,
        per_device_train_batch_size=settings.batch,
        gradient_accumulation_steps=settings.group // settings.batch,
        beta=settings.kl,
        temperature=settings.temperature,
        # `GroupTrainer` scales them.
        scale_rewards="none",
    )
    return GroupTrainer(
        model,
        [form, outcome, cost],
        config,
        train_dataset=Dataset.from_dict({"prompt": tasks}),
        processing_class=tokenizer,
        peft_config=lora(),
        rollout_func=rollout,
        least_spread=settings.least_spread,
    )


# TRL adds these up, and shows each by its name.
def form(episode: list[Episode], **_: object) -> list[float | None]:
    return [one.format for one in episode]


def outcome(episode: list[Episode], **_: object) -> list[float | None]:
    return [one.outcome for one in episode]


def cost(episode: list[Episode], **_: object) -> list[float | None]:
    return [one.reward - one.format - one.outcome for one in episode]


def load(source: str) -> tuple[Any, Any]:
    tokenizer: Any = AutoTokenizer.from_pretrained(source)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    # A small update would be rounded away when it is merged into weights of 16 bits.
    return AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32), tokenizer


def lora() -> LoraConfig:
    return LoraConfig(r=LORA_RANK, lora_alpha=2 * LORA_RANK, target_modules="all-linear", task_type="CAUSAL_LM")


def shared_config(out: Path, settings: Settings) -> dict[str, Any]:
    has_gpu = torch.cuda.is_available()
    return {
        "output_dir": str(out.with_name(f"{out.name}-checkpoints")),
        "use_cpu": not has_gpu,
        "bf16": settings.bf16,
        "activation_checkpointing": has_gpu,
        "logging_steps": 1,
        "save_steps": SAVE_STEPS,
        "save_total_limit": 2,
        "seed": settings.seed,
        "report_to": "none",
    }


def last_checkpoint(folder: Path) -> str | None:
    """The state is written last, so a checkpoint that lacks it was cut off."""
    whole = [state.parent for state in folder.glob("checkpoint-*/trainer_state.json") if state.stat().st_size]
    last = max(whole, key=lambda checkpoint: int(checkpoint.name.removeprefix("checkpoint-")), default=None)
    return str(last) if last else None


def finish(trainer: Any, out: Path) -> None:
    """`out` appears only once it is whole."""
    trainer.train(resume_from_checkpoint=last_checkpoint(Path(trainer.args.output_dir)))
    if trainer.accelerator.is_main_process:
        unfinished = out.with_name(f"{out.name}.partial")
        trainer.accelerator.unwrap_model(trainer.model).merge_and_unload().save_pretrained(unfinished)
        trainer.processing_class.save_pretrained(unfinished)
        unfinished.rename(out)
    trainer.accelerator.wait_for_everyone()
