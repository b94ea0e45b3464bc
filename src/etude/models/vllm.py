"""The project's adapters on a vLLM server, through its routes for loading LoRA adapters at run time."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, Self

import httpx2

from etude.core.budget import Meter
from etude.core.errors import EtudeError
from etude.core.progress import Progress
from etude.models.chunks import Chunks
from etude.models.faults import complaint, status_error
from etude.models.server import ServerModel
from etude.models.settings import ModelSettings
from etude.net.retry import TransientError, is_transient

_UNLOAD_SECONDS = 10


class VllmModel(ServerModel):
    """The server's model with `adapter`, which is loaded for the block. Without one, it checks that loading is on.

    An adapter's name on the server is its digest, so processes share one copy. One that is gone, since the server
    restarted or another process unloaded it, is loaded again.
    """

    def __init__(self, settings: ModelSettings, progress: Progress, adapter: Path | None, meter: Meter) -> None:
        named = settings.model_copy(update={"name": f"etude-{adapter.name}"} if adapter else {})
        super().__init__(named, progress, meter=meter)
        seen_as = adapter and settings.adapters_path and PurePosixPath(settings.adapters_path, adapter.name)
        self._path = str(seen_as or adapter or "")
        self._loaded_here = self._unload_paid = False

    async def __aenter__(self) -> Self:
        try:
            if self._path:
                self._meter.spend()  # for the request that unloads it, which a spent budget must not hold back
                self._unload_paid = True
            await self._persist(self._load)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            with suppress(TransientError):
                if self._loaded_here:
                    await self._routes.post("unload_lora_adapter", {"lora_name": self._settings.name}, _UNLOAD_SECONDS)
                elif self._unload_paid:
                    self._meter.refund()
        finally:
            await super().__aexit__()

    async def _chat(self, body: Mapping[str, Any], chunks: Chunks | None) -> httpx2.Response:
        response = await super()._chat(body, chunks)
        if response.status_code != 404 or not self._path:
            return response
        await self._load()
        return await super()._chat(body, chunks)

    async def _load(self) -> None:
        """Without a path this loads nothing: a server that has the route refuses the request as invalid."""
        settings = self._settings
        response = await self._post("load_lora_adapter", {"lora_name": settings.name, "lora_path": self._path})
        status, said = response.status_code, complaint(response.text)
        self._loaded_here |= response.is_success and bool(self._path)
        if response.is_success or "already been loaded" in said or (status in (400, 422) and not self._path):
            return
        if status in (401, 403) or (is_transient(status) and status != 500):
            raise status_error(status, response.text, response.headers.get("retry-after"), settings)
        if self._path and said != "Not Found":
            raise EtudeError(
                f"the server at {settings.base_url} cannot load the adapter in {self._path}. It must be able to read "
                "that folder (see adapters_path), and needs --enable-lora and a --max-lora-rank of at least [train] "
                f"lora_rank. It answered with status {status}: {said}"
            )
        raise EtudeError(
            f"the server at {settings.base_url} loads no adapters. Start vLLM with --enable-lora and "
            "VLLM_ALLOW_RUNTIME_LORA_UPDATING=True, or remove load_adapters from etude.toml"
        )
