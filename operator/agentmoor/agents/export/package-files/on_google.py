"""The agents, for Google's Agent Development Kit.

    pip install -r requirements.txt
    export GOOGLE_GENAI_USE_VERTEXAI=1 GOOGLE_CLOUD_PROJECT=... GOOGLE_CLOUD_LOCATION=global
    adk run exported_agents

A tool marked "ask" in agents.json waits for the client to answer adk_request_confirmation.
"""

from collections.abc import Iterator

from google.adk.agents import LlmAgent
from google.adk.tools import FunctionTool
from google.adk.tools.load_web_page import load_web_page
from google.adk.tools.mcp_tool import McpToolset, StreamableHTTPConnectionParams

from . import definition


def build(name: str = definition.ROOT, *, as_member: bool = False) -> LlmAgent:
    agent = definition.load(name)
    functions = {"read_skill": agent.skill_reader(), "web_fetch": load_web_page}
    tools = [
        FunctionTool(functions[tool], require_confirmation=permission == "ask")
        for tool, permission in agent.tools.items()
    ]
    return LlmAgent(
        name=agent.identifier,
        description=agent.description,
        model=agent.model,
        # In a plain string, ADK would take {braces} for session state.
        instruction=lambda _context: agent.instructions,
        tools=[*tools, *(toolset for server in agent.servers for toolset in _toolsets(server))],
        # Unlike an AgentTool, a single-turn member can wait for a confirmation and go on.
        sub_agents=[build(member, as_member=True) for member in agent.subagents],
        mode="single_turn" if as_member else None,
        disallow_transfer_to_parent=as_member,
        disallow_transfer_to_peers=as_member,
    )


def _toolsets(server: definition.Server) -> Iterator[McpToolset]:
    """ADK gates a whole toolset or none of it, so each permission gets its own."""
    for level in sorted({server.other_tools, *server.tools.values()} - {"deny"}):
        yield McpToolset(
            connection_params=StreamableHTTPConnectionParams(url=server.url),
            header_provider=lambda _context: server.headers(),
            tool_name_prefix=server.prefix,
            tool_filter=lambda tool, _context, level=level: server.permission(tool.name) == level,
            require_confirmation=level == "ask",
        )


root_agent = build()
