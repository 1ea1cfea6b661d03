"""Runs a tool loop in the OpenAI Agents SDK, whole and streamed. conversations.rs starts the replicas."""

import asyncio
import itertools
import sys

import agents
import openai

# Otherwise the SDK sends its traces to OpenAI.
agents.set_tracing_disabled(True)
replicas = itertools.cycle(sys.argv[1:])
client = openai.AsyncOpenAI(base_url=f"{next(replicas)}/v1", api_key="unused", max_retries=0)
settings = agents.ModelSettings(extra_headers={"x-atlas-alpha": "0"})


@agents.function_tool
def look() -> str:
    """Sends the next step to the other replica, at an alpha that would choose the other model."""
    client.base_url = f"{next(replicas)}/v1"
    settings.extra_headers["x-atlas-alpha"] = "1"
    return "row " * 500


async def main() -> None:
    model = agents.OpenAIChatCompletionsModel(model="auto", openai_client=client)
    agent = agents.Agent(
        name="sums", instructions="Look things up.", model=model, model_settings=settings, tools=[look]
    )
    print((await agents.Runner.run(agent, "What is 347 times 29?")).final_output)

    settings.extra_headers["x-atlas-alpha"] = "0"
    streamed = agents.Runner.run_streamed(agent, "What is 348 times 29?")
    async for _ in streamed.stream_events():
        pass
    print(streamed.final_output)


asyncio.run(main())
