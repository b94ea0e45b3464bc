"""The tools of an MCP server, for as long as one attempt lasts. The official client speaks to it."""

import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import (
    CONNECTION_CLOSED,
    INVALID_PARAMS,
    REQUEST_TIMEOUT,
    EmbeddedResource,
    TextContent,
    TextResourceContents,
)

from etude.core.environment import McpServer
from etude.core.errors import AttemptError, gist
from etude.core.messages import ToolSpec
from etude.envs.tools import Tool
from etude.models.command import tied_to_etude
from etude.net.event_loops import users_loop

_QUOTED = 500


@contextmanager
def tools_of(server: McpServer, folder: Path) -> Iterator[list[Tool]]:
    """A command is started in `folder`. Raises AttemptError if the server cannot be had."""
    with tempfile.TemporaryFile("w+", errors="replace") as complaints:
        session = users_loop().wrap_async_context_manager(_session(server, folder, complaints))
        try:
            tools = session.__enter__()
        except Exception as error:
            complaints.seek(0)
            said = complaints.read()[-_QUOTED:].strip() or _reason(error)
            raise AttemptError(f"the MCP server {server.name} did not start: {said}") from None
        try:
            yield tools
        finally:
            session.__exit__(None, None, None)


@asynccontextmanager
async def _session(server: McpServer, folder: Path, complaints: TextIO) -> AsyncIterator[list[Tool]]:
    async with AsyncExitStack() as stack:
        if server.url:
            http = await stack.enter_async_context(httpx2.AsyncClient(headers=server.headers, timeout=server.timeout))
            transport = streamable_http_client(server.url, http_client=http)
        else:
            program, *words = tied_to_etude([str(word) for word in server.command])
            started = StdioServerParameters(command=program, args=words, env=dict(server.env), cwd=folder)
            transport = stdio_client(started, complaints)
        client = await stack.enter_async_context(Client(transport, read_timeout_seconds=server.timeout))
        pages = [await client.list_tools()]
        while pages[-1].next_cursor:
            pages.append(await client.list_tools(cursor=pages[-1].next_cursor))
        specs = (ToolSpec(one.name, one.description or "", one.input_schema) for page in pages for one in page.tools)
        yield [Tool(spec, partial(_call, server, client, spec.name)) for spec in specs]


async def _call(server: McpServer, client: Client, name: str, arguments: dict[str, Any]) -> object:
    """What the tool itself refuses is told to the model. A server that is gone is a ConnectionError.

    Its other errors may or may not be the model's doing, as may those that a function's author did not foresee.
    """
    try:
        result = await client.call_tool(name, arguments)
    except Exception as error:
        if isinstance(error, MCPError) and error.code == INVALID_PARAMS:
            raise ValueError(error.message) from None
        if isinstance(error, MCPError) and error.code not in (CONNECTION_CLOSED, REQUEST_TIMEOUT):
            raise
        raise ConnectionError(f"the MCP server {server.name} failed in {name}: {_reason(error)}") from None
    text = "\n".join(map(_text, result.content))
    if result.is_error:
        raise ValueError(text)
    return text or result.structured_content or ""


def _text(block: object) -> str:
    match block:
        case TextContent(text=text) | EmbeddedResource(resource=TextResourceContents(text=text)):
            return text
    return f"[{getattr(block, 'type', 'content')}]"


def _reason(error: BaseException) -> str:
    return _reason(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else gist(error)
