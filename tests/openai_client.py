"""Drives the HTTP endpoint with OpenAI's own package. openai.rs starts the server and scripts its upstream."""

import sys
import unittest

import openai

client = openai.OpenAI(base_url=sys.argv.pop(), api_key="unused", max_retries=0)
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]


def asking(text: str) -> dict:
    return {"model": "auto", "messages": [{"role": "user", "content": text}]}


class Client(unittest.TestCase):
    def test_models(self) -> None:
        self.assertCountEqual([model.id for model in client.models.list()], ["auto", "small", "large"])

    def test_plain(self) -> None:
        raw = client.chat.completions.with_raw_response.create(**asking("Hi"), extra_headers={"x-atlas-alpha": "1"})
        self.assertEqual(raw.parse().choices[0].message.content, "It is Tokyo.")
        self.assertEqual(raw.headers["x-atlas-pair"], "small")

    def test_streamed(self) -> None:
        with client.chat.completions.stream(**asking("Hi"), stream_options={"include_usage": True}) as stream:
            whole = stream.get_final_completion()
        self.assertEqual((whole.choices[0].message.content, whole.usage.total_tokens), ("It is Tokyo.", 110))

    def test_tool_calls(self) -> None:
        plain = client.chat.completions.create(**asking("Weather?"), tools=TOOLS)
        with client.chat.completions.stream(**asking("Weather?"), tools=TOOLS) as stream:
            streamed = stream.get_final_completion()
        for whole in (plain, streamed):
            (call,) = whole.choices[0].message.tool_calls
            self.assertRegex(call.id, "^call_1_at[0-9a-f]{7}$")
            self.assertEqual(call.function.arguments, '{"city": "Oslo"}')

    def test_errors(self) -> None:
        with self.assertRaisesRegex(openai.BadRequestError, "temperature"):
            client.chat.completions.create(**asking("Hi"), temperature=9)
        with self.assertRaisesRegex(openai.NotFoundError, "absent"):
            client.chat.completions.create(**asking("Hi") | {"model": "absent"})
        with self.assertRaisesRegex(openai.APIError, "broke off"):
            list(client.chat.completions.create(**asking("Break."), stream=True))


unittest.main()
