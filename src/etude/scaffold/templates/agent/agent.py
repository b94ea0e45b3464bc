"""A clerk on the OpenAI Agents SDK. It knows nothing of Etude, which sets OPENAI_BASE_URL and OPENAI_API_KEY."""

import sys
from pathlib import Path

from agents import Agent, Runner
from agents.mcp import MCPServerStdio, MCPServerStdioParams

INSTRUCTIONS = "You answer questions about a shop's orders. Use the tools, and answer in one short sentence."
SERVER = MCPServerStdioParams(command=sys.executable, args=[str(Path(__file__).with_name("server.py"))])


async def run(question: str) -> str:
    async with MCPServerStdio(SERVER, client_session_timeout_seconds=120) as shop:
        clerk = Agent(name="clerk", instructions=INSTRUCTIONS, mcp_servers=[shop])
        return str((await Runner.run(clerk, question)).final_output)
