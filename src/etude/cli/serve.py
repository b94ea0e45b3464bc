"""`etude serve`."""

from __future__ import annotations

import os
import threading
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from etude.cli.decide import BatchSize, RegistryFile
from etude.cli.output import Json, emit, working
from etude.core.errors import EtudeError, InputError
from etude.project.progress import TerminalProgress

if TYPE_CHECKING:
    from etude.decide.decider import Decider
    from etude.serve.service import Service


_KEY_VARIABLE = "ETUDE_API_KEY"


def serve(
    context: typer.Context,
    host: Annotated[str, typer.Option(help="Any but a loopback address needs an API key.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    registry: RegistryFile = None,
    api_key_env: Annotated[
        str | None, typer.Option(help=f"The variable with the API keys, between commas (default: {_KEY_VARIABLE}).")
    ] = None,
    memory_gb: Annotated[float | None, typer.Option(help="For models' weights (default: half the memory).")] = None,
    batch_size: BatchSize = None,
    max_queue: Annotated[int, typer.Option(min=1, help="Waiting requests beyond which the answer is 429.")] = 256,
    preload: Annotated[
        bool | None, typer.Option(help="Load models at once (default: the policy, or else the built-in default).")
    ] = None,
    record: Annotated[bool, typer.Option("--record", help="Store chats, redacted, and take feedback on them.")] = False,
    json: Json = False,
) -> None:
    """Serve the current policy's chat, decisions and corpora over HTTP."""
    with working(json):
        from etude.corpus.corpora import Corpora
        from etude.decide.decider import Decider
        from etude.serve import chat, corpora, decisions
        from etude.web.app import Listener, create_app
        from etude.web.guards import Access

        access = Access(_keys(api_key_env))
        decider = Decider(registry, memory_gb=memory_gb, batch_size=batch_size)
        service = _service(context.obj, record, max_queue)
        chat_models = chat.MODELS if service else ()
        routers = [
            chat.router(service),
            decisions.router(decider, max_queue, chat_models),
            corpora.router(Corpora(context.obj)),
        ]
        app, listener = create_app(routers, access), Listener(host, port, access)
    default, needs = decider.registry.default, "an API key" if access.keys else "no key"
    lines = [f"Serving on {listener.url}, with {needs}. The default for decisions is {default}. Ctrl-C stops it."]
    if service:
        lines.append(f"The current policy chats as {' and '.join(chat_models)}{', and is recorded' * record}.")
    if service and service.has_teacher and not record:
        lines.append("What a student hands to its teacher, of its own job, is recorded, redacted, to learn from.")
    facts = {"url": listener.url, "default": default, "key": bool(access.keys), "chat": chat_models, "record": record}
    emit(json, facts, lines)
    if (registry is None and service is None) if preload is None else preload:
        threading.Thread(target=_preload, args=(decider,), daemon=True).start()
    with working(False), suppress(KeyboardInterrupt), service or nullcontext():
        if service and preload is not False:
            service.preload()
        listener.serve(app)


def _service(folder: Path, record: bool, capacity: int) -> Service | None:
    from etude.project.config import FILE
    from etude.project.context import ProjectContext
    from etude.serve.service import Service

    if not record and not (folder.expanduser() / FILE).exists():
        return None
    return Service(ProjectContext(folder, TerminalProgress()), record=record, capacity=capacity)


def _keys(variable: str | None) -> list[str]:
    from etude.models.faults import read_key

    text = read_key(variable or (_KEY_VARIABLE if os.environ.get(_KEY_VARIABLE) else None))
    keys = (text or "").replace(",", " ").split()
    if text and not keys:
        raise InputError(f"{variable or _KEY_VARIABLE} holds no key")
    return keys


def _preload(decider: Decider) -> None:
    """A first download takes longer than a client waits."""
    progress = TerminalProgress()
    try:
        decider.window()
    except EtudeError as error:
        progress.warn(f"{error}.")
    else:
        progress.note(f"{decider.registry.default} is loaded.")
