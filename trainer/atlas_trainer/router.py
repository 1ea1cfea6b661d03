"""A client of the router's `Episodes` service."""

import os
import queue
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import grpc
from google.protobuf import descriptor_pool, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

Messages = list[dict[str, str]]
# Given what each waiting episode sees, by its number, it writes a turn for each.
Player = Callable[[dict[int, Messages]], dict[int, str]]

PACKAGE = "atlas.router.v1"


@dataclass
class Episode:
    """`prompt` is what the model first saw, and `completion` is all that followed."""

    prompt: Messages = field(default_factory=list)
    completion: Messages = field(default_factory=list)
    reward: float = 0.0
    format: float = 0.0
    outcome: float = 0.0

    def record(self, seen: Messages, turn: str) -> None:
        self.prompt = self.prompt or seen
        self.completion = [*seen[len(self.prompt) :], {"role": "assistant", "content": turn}]


@dataclass
class Bill:
    """What the router has reported to this process."""

    usd: float = 0.0
    # Groups and calls that were begun, and whose cost has not come. It comes only with their result.
    unreported: int = 0

    def begin(self) -> None:
        self.unreported += 1

    def settle(self, usd: float) -> None:
        self.unreported -= 1
        self.usd += usd

    def __str__(self) -> str:
        known = f"The router billed ${self.usd:.6f} for this run."
        if not self.unreported:
            return known
        return (
            f"{known} That leaves out the groups and calls that failed or were cut off ({self.unreported}), "
            "whose cost it does not report. `atlas-router spend` has all that was billed."
        )


class Router:
    """`settings` are fields of `StartGroup`, the same for every task."""

    def __init__(self, address: str, **settings: Any) -> None:
        if address.startswith("https://"):
            self.channel = grpc.secure_channel(address.removeprefix("https://"), grpc.ssl_channel_credentials())
        else:
            self.channel = grpc.insecure_channel(address.removeprefix("http://"))
        key = os.environ.get("ATLAS_API_KEY")
        self.metadata = [("authorization", f"Bearer {key}")] if key else []
        # The server describes its own messages, so there is no generated code to keep in step with it.
        self.descriptors = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(self.channel))
        self.settings = settings
        self.bill = Bill()

    def message(self, name: str) -> Any:
        return message_factory.GetMessageClass(self.descriptors.FindMessageTypeByName(f"{PACKAGE}.{name}"))

    def stream(self, requests: Iterator[Any]) -> Iterator[Any]:
        request, response = self.message("PlayRequest"), self.message("PlayResponse")
        call = self.channel.stream_stream(f"/{PACKAGE}.Episodes/Play", request.SerializeToString, response.FromString)
        yield from call(requests, metadata=self.metadata)

    def check(self, task: str) -> None:
        """Raises what `play` would, and plays nothing."""
        list(self.stream(iter([self.message("PlayRequest")(start={"task": task, "episodes": 0, **self.settings})])))

    def play(self, task: str, count: int, player: Player) -> list[Episode]:
        """Plays `count` episodes of a task, which is one line of a query file."""
        request = self.message("PlayRequest")
        outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        outbox.put(request(start={"task": task, "episodes": count, **self.settings}))
        episodes = [Episode() for _ in range(count)]
        waiting: dict[int, Messages] = {}
        running = count
        self.bill.begin()
        try:
            for event in self.stream(iter(outbox.get, None)):
                if event.HasField("rewards"):
                    self.bill.settle(event.rewards.cost_usd)
                    for episode, reward in zip(episodes, event.rewards.episodes, strict=True):
                        episode.reward, episode.format, episode.outcome = reward.total, reward.format, reward.outcome
                elif event.HasField("ended"):
                    running -= 1
                else:
                    waiting[event.observation.episode] = [as_text(turn) for turn in event.observation.messages]
                # The model writes for all the episodes at once.
                if waiting and len(waiting) == running:
                    for number, turn in player(waiting).items():
                        episodes[number].record(waiting[number], turn)
                        outbox.put(request(turn={"episode": number, "text": turn}))
                    waiting = {}
        finally:
            outbox.put(None)
        return episodes

    def route(self, **fields: Any) -> Any:
        """Takes the fields of a `RouteRequest`, and gives the `RouteResponse`."""
        request, response = self.message("RouteRequest"), self.message("RouteResponse")
        call = self.channel.unary_unary(f"/{PACKAGE}.Router/Route", request.SerializeToString, response.FromString)
        self.bill.begin()
        routed = call(request(tenant=self.settings.get("tenant"), **fields), metadata=self.metadata)
        self.bill.settle(routed.cost_usd)
        return routed

    def ask(self, model: str, messages: Messages) -> str:
        """The reply of one of the pool's models."""
        turns = [{"role": turn["role"], "content": [{"text": turn["content"]}]} for turn in messages]
        routed = self.route(model=model, messages=turns, max_output_tokens=self.settings.get("max_output_tokens"))
        if routed.pair.model != model:
            raise ValueError(f"{routed.pair.model} answered in place of {model}: use a tenant without --route-named")
        # Some servers take a planner's thought out of its text.
        lacks_thought = routed.reasoning and "pair" not in self.settings and "<think>" not in routed.answer
        return f"<think>{routed.reasoning}</think>{routed.answer}" if lacks_thought else str(routed.answer)


def as_text(message: Any) -> dict[str, str]:
    if any(part.HasField("image_url") for part in message.content):
        raise ValueError("a task shows the model an image, and this trainer is for text alone")
    return {"role": message.role, "content": "".join(part.text for part in message.content)}
