"""The SDK's MCPServer, as it comes, around mesh.call. Takes the URL of NATS and a port."""

import asyncio
import sys

from mcp.server import MCPServer
from openagentmesh import AgentMesh

mesh, server = AgentMesh(sys.argv[1]), MCPServer("baseline", log_level="WARNING")


@server.tool()
async def nlp_summarizer(text: str) -> dict:
    return await mesh.call("nlp.summarizer", {"text": text})


async def main():
    async with mesh:
        await server.run_streamable_http_async(port=int(sys.argv[2]))


asyncio.run(main())
