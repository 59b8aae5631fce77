"""The agents, for OpenAI's Agents SDK. Claude models need ANTHROPIC_API_KEY.

    from agents import Runner
    from exported_agents.agent import connected

    async with connected() as agent:
        result = await Runner.run(agent, "Hello")

A tool marked "ask" in agents.json stops the run. Approve or reject each of result.interruptions
on result.to_state(), and run the agent again with that state.
"""

# mypy: disable-error-code="import-not-found"

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from agents import Agent, Model, OpenAIChatCompletionsModel, function_tool
from agents.mcp import MCPServerStreamableHttp
from openai import AsyncOpenAI

from . import definition

_TOOL_SECONDS = 300


@asynccontextmanager
async def connected(name: str = definition.ROOT) -> AsyncIterator[Agent]:
    agent = definition.load(name)
    async with AsyncExitStack() as stack:
        functions = {"read_skill": agent.skill_reader()}
        tools = [
            function_tool(functions[tool], needs_approval=permission == "ask")
            for tool, permission in agent.tools.items()
        ]
        for member in agent.subagents:
            described = definition.load(member)
            delegate = await stack.enter_async_context(connected(member))
            tools.append(delegate.as_tool(described.identifier, described.description or member))
        yield Agent(
            name=name,
            instructions=agent.instructions,
            model=_model(agent.model),
            tools=tools,
            mcp_servers=[await stack.enter_async_context(_client(each)) for each in agent.servers],
            mcp_config={"include_server_in_tool_names": True},
        )


def _model(model: str) -> Model | str:
    if not model.startswith("claude-"):
        return model
    address = os.environ.get("ANTHROPIC_BASE_URL", "https://api.anthropic.com").rstrip("/")
    client = AsyncOpenAI(base_url=f"{address}/v1", api_key=os.environ["ANTHROPIC_API_KEY"])
    return OpenAIChatCompletionsModel(model, client)


def _client(server: definition.Server) -> MCPServerStreamableHttp:
    return MCPServerStreamableHttp(
        {"url": server.url, "headers": server.headers()},
        name=server.identifier,
        client_session_timeout_seconds=_TOOL_SECONDS,
        tool_filter=lambda _context, tool: server.permission(tool.name) != "deny",
        require_approval=lambda _context, _agent, tool: server.permission(tool.name) != "allow",
    )
