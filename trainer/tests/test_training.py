"""Real training steps, against the real server at BINARY."""

import itertools
import json
import os
import re
import signal
import subprocess
from dataclasses import replace

import grpc
import pytest
import torch
from atlas_trainer import patience
from atlas_trainer.cli import main
from atlas_trainer.examples import read_good, record
from atlas_trainer.router import Router
from atlas_trainer.sampler import Sampler
from atlas_trainer.stages import Settings, grpo_trainer, load, warm_trainer
from atlas_trainer.tokens import IGNORED, Tokens
from trl import GRPOTrainer

BINARY = os.environ["BINARY"]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAIR = {"model": "small", "tool": "sums"}
TASKS = [json.dumps({"query": f"Ana has {n} bags of 7 beads. How many beads?", "reference": 7 * n}) for n in (3, 8)]
BRIEF = Settings(epochs=1, steps=1, group=6, turn_tokens=8, temperature=1.0)
# The first turns of a `coached` group: that of the episode that ends right, and that of the one that is wrong.
REWARDED, UNREWARDED = "oops", "1 + 1"
# In log odds. Each stage gains 4 or more. A step without rewards drifts by about 1, as Adam blows up rounding errors.
LEAST_GAIN = 2


def pool(model):
    tool = '[tools.sums]\nbuiltin = "calculator"\ncall_price = 0.001\n'
    return f'default_model = "small"\n[models.small]\nlocal = "{model}"\ninput_price = 1\noutput_price = 1\n{tool}'


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("work")
    (folder / "pool.toml").write_text(pool(MODEL))
    (folder / "tasks.jsonl").write_text("\ufeff" + "\r\n".join(TASKS) + "\r\n\r\n")
    return folder


@pytest.fixture(scope="module")
def address(work):
    serve = [BINARY, "serve", "--pool", "pool.toml", "--listen", "127.0.0.1:0", "--state", "sqlite://state.db"]
    with subprocess.Popen(serve, cwd=work, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().split()[-1]
        process.terminate()


@pytest.fixture(scope="module")
def episodes(work, address):
    """The script slips, is told so, and then always multiplies by 3."""

    def script(waiting):
        return {0: "3 * 7" if waiting[0][-1]["content"].startswith("That failed") else "oops <|im_end|>"}

    for _ in range(2):
        record(Router(address, pair=PAIR), TASKS, script, "a script", work / "episodes.jsonl")
    return work / "episodes.jsonl"


@pytest.fixture
def coached(monkeypatch):
    """In each group, the first episode slips and is then right, the second is wrong, and the rest are sampled.

    A group of equal rewards teaches nothing, and whether sampling gives one differs from one CPU to the next.
    """
    sample = Sampler.generate

    def generate(sampler, episodes):
        turns = sample(sampler, episodes)
        for at, tokens in enumerate(episodes):
            bags = re.search(r"\d+", tokens.opening[-1]["content"])[0]
            if tokens is sampler.tokens[0]:
                turns[at] = [*tokens.encode(f"{bags} * 7" if tokens.completion else REWARDED), tokens.end]
            elif tokens is sampler.tokens[1]:
                turns[at] = [*tokens.encode(UNREWARDED), tokens.end]
        return turns

    monkeypatch.setattr(Sampler, "generate", generate)


def test_only_right_episodes_are_imitated_and_none_is_played_twice(episodes):
    assert (len(episodes.read_text().splitlines()), len(read_good(episodes))) == (2, 1)


def test_half_a_line_is_played_again_and_a_task_that_keeps_failing_is_skipped(work, address, monkeypatch):
    monkeypatch.setattr(patience, "RETRY_SECONDS", (0,))
    file, router, absent = work / "torn.jsonl", Router(address, pair=PAIR), Router(f"unix:{work}/nothing")
    file.write_text('{"task": "')
    play = router.play
    monkeypatch.setattr(router, "play", lambda task, *more: (play if task == TASKS[1] else absent.play)(task, *more))
    record(router, TASKS, lambda _: {0: "8 * 7"}, "a script", file)
    assert json.loads(file.read_text())["task"] == TASKS[1]
    record(router, TASKS * patience.MOST_FAILED_TASKS, lambda _: {0: "8 * 7"}, "a script", file)
    with pytest.raises(grpc.RpcError):
        record(router, [TASKS[0]] * patience.MOST_FAILED_TASKS, lambda _: {0: "8 * 7"}, "a script", file)


def test_a_teacher_is_not_replaced_unnoticed(address):
    with pytest.raises(ValueError, match="small answered in place of auto"):
        Router(address, max_output_tokens=1).ask("auto", [{"role": "user", "content": "Hi"}])


@pytest.mark.parametrize("end_of_text", ["<|im_end|>", "<|endoftext|>"])
def test_an_episodes_tokens_are_those_of_its_conversation(episodes, end_of_text):
    _, tokenizer = load(MODEL)
    tokenizer.eos_token = end_of_text
    [episode] = read_good(episodes)
    tokens = Tokens.of(tokenizer, episode)
    whole = tokens.render(episode.prompt + episode.completion)
    assert whole == tokenizer.decode(tokens.prompt + tokens.completion) + "\n<|im_start|>assistant\n"
    own = [token for token, is_own in zip(tokens.completion, tokens.mask, strict=True) if is_own]
    assert tokenizer.decode(own) == "oops <\u200b|im_end|><|im_end|>3 * 7<|im_end|>"


def train_and_watch(trainer):
    """For each sequence: its inputs, and for each token but the first, whether the loss pulled on its prediction."""
    batches, pulls = [], []

    def watch(_module, _inputs, hidden):
        if hidden.requires_grad:
            hidden.register_hook(lambda gradient: pulls.append(gradient[0, :-1].abs().sum(-1) > 0))

    def compute_loss(model, inputs, **more):
        batches.append(dict(inputs))
        return original(model, inputs, **more)

    trainer.model.get_base_model().model.norm.register_forward_hook(watch)
    original, trainer.compute_loss = trainer.compute_loss, compute_loss
    trainer.train()
    return list(zip(batches, pulls, strict=True))


def test_the_warm_start_learns_only_the_models_own_tokens(work, episodes):
    [(inputs, pulled)] = train_and_watch(warm_trainer(MODEL, read_good(episodes), work / "watched-warm", BRIEF))
    assert pulled.any() and torch.equal(pulled, inputs["labels"][0, 1:] != IGNORED)


@pytest.mark.usefixtures("coached")
def test_grpo_learns_nothing_from_what_the_router_wrote(work, address):
    watched = train_and_watch(grpo_trainer(MODEL, TASKS, Router(address, pair=PAIR), work / "watched", BRIEF))
    masked_in_rewarded_episodes = 0
    for inputs, pulled in watched:
        length = inputs["completion_ids"].shape[1]
        own = (inputs["completion_mask"] * inputs["tool_mask"])[0].bool()
        assert not pulled[:-length].any() and not pulled[-length:][~own].any()
        if inputs["advantages"].item() > 0:
            assert pulled[-length:][own].all()
            masked_in_rewarded_episodes += int((inputs["completion_mask"][0].bool() & ~own).sum())
    assert masked_in_rewarded_episodes > 0


def test_grpo_takes_the_next_task_in_place_of_one_that_keeps_failing(work, address, monkeypatch):
    monkeypatch.setattr(patience, "RETRY_SECONDS", (0,))
    router, absent = Router(address, pair=PAIR), Router(f"unix:{work}/nothing")
    play = router.play
    monkeypatch.setattr(router, "play", lambda task, *more: (play if task == TASKS[0] else absent.play)(task, *more))
    trainer = grpo_trainer(MODEL, TASKS, router, work / "passed-over", BRIEF)
    played = trainer.rollout_func([TASKS[1]] * 2, trainer)["episode"]
    assert [episode.prompt[-1]["content"] for episode in played] == [json.loads(TASKS[0])["query"]] * 2


def test_episodes_that_share_rows_are_sampled_as_if_each_had_its_own():
    model, tokenizer = load(MODEL)
    queries = ["Name a colour, in one word.", "Name a colour, in one word.", "Name an animal.", "Name an animal."]
    episodes = [Tokens(tokenizer, [{"role": "user", "content": query}]) for query in queries]
    end, most = episodes[0].end, 12
    torch.manual_seed(0)
    turns = Sampler(model, tokenizer, most, 0.8).generate(episodes)
    torch.manual_seed(0)
    batch = tokenizer.pad({"input_ids": [one.prompt for one in episodes]}, padding_side="left", return_tensors="pt")
    output = model.generate(**batch, do_sample=True, temperature=0.8, top_k=0, max_new_tokens=most, pad_token_id=end)
    assert [turn + [end] * (most - len(turn)) for turn in turns] == [
        row + [end] * (most - len(row)) for row in output[:, batch["input_ids"].shape[1] :].tolist()
    ]
    assert len(set(map(tuple, turns))) > len(set(queries))


def test_a_shared_prompt_gives_the_log_probabilities_and_gradients_that_trl_does(work):
    trainer = grpo_trainer(MODEL, TASKS, None, work / "shared", BRIEF)
    prompt, completions = [5, 60, 700, 8000], [[11, 12, 13], [21, 22, 0], [11, 12, 13]]
    ids, weights = torch.tensor([prompt + completion for completion in completions]), torch.tensor([[1], [-3], [2]])
    trained = [parameter for parameter in trainer.model.parameters() if parameter.requires_grad]

    def scores(kind):
        scored, _, _ = kind._get_per_token_logps_and_entropies(trainer, trainer.model, ids, (ids > 0).long(), 3)
        gradients = torch.autograd.grad((scored * weights).sum(), trained)
        return scored, torch.cat([gradient.flatten() for gradient in gradients])

    rows_read = []
    trainer.model.get_input_embeddings().register_forward_hook(lambda _, given, __: rows_read.append(given[0].shape))
    for ours, theirs in zip(scores(type(trainer)), scores(GRPOTrainer), strict=True):
        assert (ours - theirs).norm() < 1e-3 * theirs.norm()
    assert rows_read == [(1, 3), (2, 4), (3, 7)]


@pytest.mark.parametrize(("rewards", "spread"), [([0, 0, 0, 1], 1), ([1, 1, 1, 0.99], 0.02), ([1, 1, 1, 1], 0)])
def test_a_rare_right_answer_is_loud_and_a_cent_is_not(work, address, monkeypatch, rewards, spread):
    router = Router(address, pair=PAIR)
    play = router.play
    monkeypatch.setattr(
        router, "play", lambda *given: [replace(one, reward=r) for one, r in zip(play(*given), rewards, strict=True)]
    )
    trainer = grpo_trainer(MODEL, TASKS, router, work / "scaled", replace(BRIEF, group=4, turn_tokens=1, kl=0))
    trainer.model.train()
    group = trainer._generate_and_score_completions([{"prompt": TASKS[0]} for _ in rewards])
    assert group["advantages"].std().item() == pytest.approx(spread, abs=1e-4)


@torch.no_grad()
def log_odds(model, opening, turn, other):
    """How much likelier the model is to begin with `turn` than with `other`."""

    def log_probability(text):
        ids = [*opening.encode(text), opening.end]
        labels = [IGNORED] * len(opening.prompt) + ids
        return -len(ids) * model(torch.tensor([opening.prompt + ids]), labels=torch.tensor([labels])).loss.item()

    return log_probability(turn) - log_probability(other)


@pytest.mark.usefixtures("coached")
def test_one_command_learns_what_is_rewarded_resumes_and_writes_what_the_binary_serves(work, address, episodes, capsys):
    out = work / "out"
    words = f"--model {MODEL} --tasks {work}/tasks.jsonl --episodes {episodes} --out {out} --server {address}"
    words += " --pair small@@sums --epochs 1 --group 2 --turn-tokens 8 --rate 1e-3 --steps"
    with pytest.raises(SystemExit, match="error"):
        main([*words.split(), "1", "--model", str(work)])
    main([*words.split(), "1"])
    with pytest.raises(SystemExit, match="is finished"):
        main([*words.split(), "2"])
    (out / "model").rename(out / "first")
    with pytest.raises(SystemExit, match=f"--model is {MODEL}"):
        main([*words.split(), "2", "--model", "another"])
    (out / "model-checkpoints/checkpoint-2").mkdir()
    (out / "model-checkpoints/checkpoint-2/trainer_state.json").touch()
    capsys.readouterr()
    # The first step after the checkpoint has the rate that the finished run decayed to, which is 0.
    main([*words.split(), "3"])
    assert capsys.readouterr().out.count("rewards/outcome/mean") == 2

    final, tokenizer = load(out / "model")
    [good] = read_good(episodes)
    opening = Tokens(tokenizer, good.prompt)
    stages = [MODEL, out / "warm", out / "first", out / "model"]
    odds = [log_odds(load(stage)[0], opening, REWARDED, UNREWARDED) for stage in stages]
    assert all(after > before + LEAST_GAIN for before, after in itertools.pairwise(odds))

    query = "Name the three largest rivers of Europe, and say for each where it rises and into which sea it flows."
    prompt = Tokens(tokenizer, [{"role": "user", "content": query}]).prompt
    expected = final.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=20)[0, len(prompt) :]
    (work / "trained.toml").write_text(pool(out / "model"))
    route = [BINARY, "route", "--pool", "trained.toml", "--model", "small", "--max-output-tokens", "20", query]
    served = json.loads(subprocess.check_output([*route, "--json"], cwd=work))["answer"]
    assert served == tokenizer.decode(expected, skip_special_tokens=True)


def spent(address):
    rows = json.loads(subprocess.check_output([BINARY, "spend", "--server", address, "--json"]))
    return sum(row["cost_usd"] for row in rows)


def test_a_run_that_is_stopped_prints_its_bill_and_what_that_leaves_out(work, address, monkeypatch, capsys):
    """The teacher plays the first task, and the signal comes as the second begins."""
    ask = Router.ask

    def ask_or_stop(router, model, messages):
        if any(message["content"] == json.loads(TASKS[1])["query"] for message in messages):
            signal.raise_signal(signal.SIGTERM)
        return ask(router, model, messages)

    monkeypatch.setattr(Router, "ask", ask_or_stop)
    words = f"--model {MODEL} --tasks {work}/tasks.jsonl --out {work}/stopped --server {address} --teacher small"
    before = spent(address)
    with pytest.raises(SystemExit, match="143"):
        main([*words.split(), "--pair", "small@@sums", "--max-output-tokens", "4"])
    billed, printed = spent(address) - before, capsys.readouterr().out
    assert billed > 0 and f"billed ${billed:.6f}" in printed and "cut off (1)" in printed


def test_a_groups_bill_has_its_tool_calls(address):
    router, before = Router(address, pair=PAIR), spent(address)
    router.play(TASKS[0], 2, lambda waiting: dict.fromkeys(waiting, "3 * 7"))
    billed = spent(address) - before
    assert billed > 0 and str(router.bill) == f"The router billed ${billed:.6f} for this run."


def test_a_bad_task_or_a_missing_server_gets_a_message(work, address):
    words = f"--model {MODEL} --out {work}/none --pair small@@sums --tasks {work}/bad.jsonl".split()
    (work / "bad.jsonl").write_text(TASKS[0] + "\nquery,reference\n")
    with pytest.raises(SystemExit, match="line 2 is not JSON"):
        main([*words, "--server", address])
    (work / "bad.jsonl").write_text(TASKS[0] + '\n{"query": "Hello"}\n')
    with pytest.raises(SystemExit, match="task 2.*reference"):
        main([*words, "--server", address])
    with pytest.raises(SystemExit, match="the router at"):
        main([*words, "--server", f"unix:{work}/nothing"])


@pytest.mark.parametrize(
    "setting", ["--group 1", "--warm-batch 0", "--temperature 0", "--rate nan", "--steps -1", "--batch 3", "--ramp 1"]
)
def test_a_setting_that_cannot_work_is_refused_before_anything_runs(work, setting):
    words = f"--model {MODEL} --out {work}/none --tasks {work}/tasks.jsonl --server unix:{work}/nothing {setting}"
    with pytest.raises(SystemExit, match=f"{setting.split()[0]} must be"):
        main(words.split())
