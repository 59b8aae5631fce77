"""What Vertex AI Agent Engine serves."""

# mypy: disable-error-code="import-not-found"

import asyncio
import json
import os
from collections.abc import Awaitable, Callable

import agentplatform
from agentplatform.frameworks.adk import AdkApp

from .agent import root_agent

# Sessions stay in the engine's region. Few regions serve Claude, so models are asked globally.
REGION = os.environ.setdefault(
    "GOOGLE_CLOUD_AGENT_ENGINE_LOCATION", os.environ.get("GOOGLE_CLOUD_LOCATION", "")
)
os.environ["GOOGLE_CLOUD_LOCATION"] = "global"


def _delegation(tool: str, engine_id: str) -> Callable[[str], Awaitable[str]]:
    """For a member that is an engine of its own."""

    async def ask(task: str) -> str:
        """Gives a task to the agent that this tool is named after, and returns its answer."""
        project = os.environ["GOOGLE_CLOUD_PROJECT"]
        options = {"base_url": os.environ.get("GOOGLE_VERTEX_BASE_URL")}
        client = agentplatform.Client(project=project, location=REGION, http_options=options)
        name = f"projects/{project}/locations/{REGION}/reasoningEngines/{engine_id}"
        member = await asyncio.to_thread(client.runtimes.get, name=name)
        parts: list[dict[str, str]] = []
        async for event in member.async_stream_query(user_id="agentmoor", message=task):
            parts = (event.get("content") or {}).get("parts") or parts
        if parts and all("text" in part for part in parts):
            return "".join(part["text"] for part in parts if not part.get("thought"))
        return "It did not finish: it failed, or came to a call that a person has to confirm."

    ask.__name__ = tool
    return ask


for _member in json.loads(os.environ.get("AGENTMOOR_MEMBERS", "{}")).items():
    root_agent.tools.append(_delegation(*_member))

app = AdkApp(agent=root_agent)
