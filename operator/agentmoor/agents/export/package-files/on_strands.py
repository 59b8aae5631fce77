"""The agents, for Strands Agents on Amazon Bedrock, with the usual AWS credentials and region.

    from exported_agents.agent import build

    result = build()("Hello")

A tool marked "ask" in agents.json stops the run. Call the agent again with, for each of
result.interrupts, {"interruptResponse": {"interruptId": each.id, "response": True}}, or False.
"""

# mypy: disable-error-code="import-not-found"

import strands
from strands.hooks import BeforeToolCallEvent
from strands.models import BedrockModel
from strands.tools.mcp import MCPAgentTool, MCPClient

from . import definition


def build(name: str = definition.ROOT) -> strands.Agent:
    agent = definition.load(name)
    functions = {"read_skill": agent.skill_reader()}
    servers = {_client(server): server for server in agent.servers}
    members = [
        build(member).as_tool(name=definition.load(member).identifier) for member in agent.subagents
    ]

    def confirm(event: BeforeToolCallEvent) -> None:
        tool = event.selected_tool
        if isinstance(tool, MCPAgentTool):
            permission = servers[tool.mcp_client].permission(tool.mcp_tool.name)
        else:
            permission = agent.tools.get(tool.tool_name, "allow") if tool else "allow"
        if permission != "allow" and event.interrupt("approval", event.tool_use) is not True:
            event.cancel_tool = "The user refused this call."

    return strands.Agent(
        name=name,
        description=agent.description,
        model=BedrockModel(model_id=agent.model),
        system_prompt=agent.instructions or None,
        tools=[*(strands.tool(functions[tool]) for tool in agent.tools), *servers, *members],
        hooks=[confirm],
        callback_handler=None,
    )


def _client(server: definition.Server) -> MCPClient:
    return MCPClient(
        url=server.url,
        headers=server.headers(),
        prefix=server.prefix,
        tool_filters={"allowed": [lambda tool: server.permission(tool.mcp_tool.name) != "deny"]},
    )
