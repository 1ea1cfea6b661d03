"""Drives the router with the providers' own SDKs. dialects/real.rs starts it, and names it in their usual variables."""

import contextlib
import functools
import json
import os
import unittest
from collections.abc import Callable
from typing import Any

import agents
import anthropic
import openai
import pydantic

# Otherwise the SDK sends its traces to OpenAI.
agents.set_tracing_disabled(True)

MODELS = os.environ["MODELS"].split()
# The model calls the tool for both cities at once, in turn, and in turn with its reasoning sealed.
QUESTIONS = ["Oslo and Tromsø?", "Oslo, then Tromsø?", "Oslo, then Tromsø, silently?"]
REPORT = "weather(Oslo): 4° | weather(Tromsø): 6°"
THOUGHT = 'Hmm, a "tricky" one… \n'
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
MAX_TURNS = 3


class Place(pydantic.BaseModel):
    town: str


def weather(city: str) -> str:
    """Looks outside."""
    return f"{len(city)}°"


def asking(text: str) -> list[Any]:
    return [{"role": "user", "content": text}]


def for_each(*texts: str) -> Callable:
    """Runs a test for each model and text."""

    def decorate(check: Callable) -> Callable:
        @functools.wraps(check)
        def test(self: unittest.TestCase) -> None:
            for model in MODELS:
                for text in texts:
                    with self.subTest(model=model, text=text):
                        check(self, model, text)

        return test

    return decorate


class Shared:
    """What holds for every client. Each has a `create` that sends one text, and a `sdk`."""

    @for_each("Hi.", "Oslo and Tromsø?", "Oslo, silently?", "Cite.", "Refuse.", "Ramble.")
    def test_replies_and_events_fit_the_sdks_types(self, model: str, text: str) -> None:
        client = type(self.client)(_strict_response_validation=True)
        self.create(client, model, text)
        self.assertGreater(len(list(self.create(client, model, text, stream=True))), 3)

    def test_errors_are_typed(self) -> None:
        with self.assertRaisesRegex(self.sdk.NotFoundError, "absent"):
            self.create(self.client, "absent", "Hi.")
        with self.assertRaisesRegex(self.sdk.AuthenticationError, "key"):
            self.create(self.client.with_options(api_key="guess"), MODELS[0], "Hi.", stream=True)

    @for_each("Break.")
    def test_a_broken_stream_is_noticed(self, model: str, text: str) -> None:
        events = self.create(self.client, model, text, stream=True)
        # Only Responses has events for a failure, which its SDK hands on without raising.
        with contextlib.suppress(self.sdk.APIError):
            self.assertIn(getattr(list(events)[-1], "type", None), ["error", "response.failed"])

    def test_models_are_listed(self) -> None:
        self.assertLessEqual(set(MODELS), {model.id for model in self.client.models.list()})


class Chat(Shared, unittest.TestCase):
    sdk, client = openai, openai.OpenAI()
    tools = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]

    def create(self, client: openai.OpenAI, model: str, text: str, **more: Any) -> Any:
        return client.chat.completions.create(model=model, messages=asking(text), tools=self.tools, **more)

    @for_each(*QUESTIONS)
    def test_streamed_tool_loop(self, model: str, text: str) -> None:
        messages = asking(text)
        for _ in range(MAX_TURNS):
            with self.client.chat.completions.stream(model=model, messages=messages, tools=self.tools) as stream:
                message = stream.get_final_completion().choices[0].message
            self.assertEqual(getattr(message, "reasoning_content", ""), "" if "silently" in text else THOUGHT)
            if not message.tool_calls:
                break
            messages.append(message)
            for call in message.tool_calls:
                result = weather(**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        self.assertEqual(message.content, REPORT)

    @for_each("Where?")
    def test_structured_output(self, model: str, text: str) -> None:
        completion = self.client.chat.completions.parse(model=model, messages=asking(text), response_format=Place)
        self.assertEqual(completion.choices[0].message.parsed, Place(town="Oslo"))


class Responses(Shared, unittest.TestCase):
    sdk, client = openai, openai.OpenAI()
    tools = [{"type": "function", "name": "weather", "parameters": SCHEMA, "strict": False}]

    def create(self, client: openai.OpenAI, model: str, text: str, **more: Any) -> Any:
        return client.responses.create(model=model, input=text, tools=self.tools, **more)

    @for_each(*QUESTIONS)
    def test_streamed_tool_loop(self, model: str, text: str) -> None:
        items = asking(text)
        for _ in range(MAX_TURNS):
            with self.client.responses.stream(model=model, input=items, tools=self.tools) as stream:
                deltas = [event for event in stream if event.type.endswith("text.delta")]
                response = stream.get_final_response()
            thought = "".join(event.delta for event in deltas if "reasoning" in event.type)
            self.assertEqual(thought, "" if "silently" in text else THOUGHT)
            calls = [item for item in response.output if item.type == "function_call"]
            if not calls:
                break
            items += response.output
            for call in calls:
                result = weather(**json.loads(call.arguments))
                items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
        self.assertEqual(response.output_text, REPORT)

    @for_each("Where?")
    def test_structured_output(self, model: str, text: str) -> None:
        response = self.client.responses.parse(model=model, input=text, text_format=Place)
        self.assertEqual(response.output_parsed, Place(town="Oslo"))


class Anthropic(Shared, unittest.TestCase):
    sdk, client = anthropic, anthropic.Anthropic()
    tools = [{"name": "weather", "input_schema": SCHEMA}]

    def create(self, client: anthropic.Anthropic, model: str, text: str, **more: Any) -> Any:
        return client.messages.create(model=model, max_tokens=1024, messages=asking(text), tools=self.tools, **more)

    @for_each(*QUESTIONS)
    def test_streamed_tool_loop(self, model: str, text: str) -> None:
        messages = asking(text)
        for _ in range(MAX_TURNS):
            with self.client.messages.stream(
                model=model, max_tokens=1024, messages=messages, tools=self.tools
            ) as stream:
                thought = "".join(event.thinking for event in stream if event.type == "thinking")
                message = stream.get_final_message()
            self.assertEqual(thought, "" if "silently" in text else THOUGHT)
            self.assertEqual((message.usage.input_tokens, message.usage.output_tokens), (50, 25))
            if message.stop_reason != "tool_use":
                break
            calls = [block for block in message.content if block.type == "tool_use"]
            results = [
                {"type": "tool_result", "tool_use_id": call.id, "content": weather(**call.input)} for call in calls
            ]
            messages += [{"role": "assistant", "content": message.content}, {"role": "user", "content": results}]
        self.assertEqual(message.content[-1].text, REPORT)

    @for_each("Where?")
    def test_structured_output(self, model: str, text: str) -> None:
        message = self.client.messages.parse(model=model, max_tokens=1024, messages=asking(text), output_format=Place)
        self.assertEqual(message.parsed_output, Place(town="Oslo"))

    @for_each("word " * 100)
    def test_tokens_are_counted(self, model: str, text: str) -> None:
        self.assertIn(
            self.client.messages.count_tokens(model=model, messages=asking(text)).input_tokens, range(100, 200)
        )


class Agents(unittest.IsolatedAsyncioTestCase):
    async def run_streamed(self, model: str, text: str, **settings: Any) -> Any:
        tools = [agents.function_tool(weather)]
        agent = agents.Agent(name="forecaster", instructions="Be brief.", model=model, tools=tools, **settings)
        result = agents.Runner.run_streamed(agent, text)
        async for _ in result.stream_events():
            pass
        return result

    # The SDK's connections are shared and belong to one event loop, so this is one test.
    async def test_agents(self) -> None:
        # An agent that names no model sends these too.
        default_settings = agents.models.get_default_model_settings()
        for model in MODELS:
            for text in QUESTIONS:
                with self.subTest(model=model, text=text):
                    result = await self.run_streamed(model, text)
                    self.assertEqual(result.final_output, REPORT)
                    self.assertEqual(result.context_wrapper.usage.total_tokens, 125 * len(result.raw_responses))
            with self.subTest(model=model, settings="the default model's"):
                result = await self.run_streamed(model, QUESTIONS[0], model_settings=default_settings)
                self.assertEqual(result.final_output, REPORT)
            with self.subTest(model=model, output="typed"):
                result = await self.run_streamed(model, QUESTIONS[0], output_type=Place)
                self.assertEqual(result.final_output, Place(town="Oslo"))
        with self.assertRaisesRegex(openai.NotFoundError, "absent"):
            await self.run_streamed("absent", "Hi.")


unittest.main()
