"""Lists and calls the tool with the official MCP client, and prints what came back as JSON.

Usage: client.py JAIL ARGUMENTS_AS_JSON...
"""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters


async def main(jail: str, *calls: str) -> None:
    server = StdioServerParameters(command=jail, args=["mcp"], env=dict(os.environ))
    async with Client(server) as client:
        tools = (await client.list_tools()).tools
        results = await asyncio.gather(*(client.call_tool("convert_document", json.loads(call)) for call in calls))
    answers = {"tools": tools, "results": results}
    print(json.dumps(answers, default=lambda model: model.model_dump(mode="json", by_alias=True)))


asyncio.run(main(*sys.argv[1:]))
