"""llama.cpp's own server on loopback. It must be on the PATH."""

import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx2


@contextmanager
def llama_server(command, folder):
    """Runs a model card's command in its folder, and yields a client. Its `url` is the server's address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    program, *options = command.split()
    arguments = [program, "--threads", "2", "--ctx-size", "4096", *options, "--host", "127.0.0.1", "--port", str(port)]
    with (
        (folder / "server.log").open("w") as log,
        subprocess.Popen(arguments, cwd=folder, stdout=log, stderr=log) as process,
        httpx2.Client(base_url=(url := f"http://127.0.0.1:{port}"), trust_env=False, timeout=120) as client,
    ):
        try:
            while not _ready(client):
                assert process.poll() is None, (folder / "server.log").read_text(errors="replace")[-2000:]
                time.sleep(0.05)
            client.url = url
            yield client
        finally:
            process.kill()


def _ready(client):
    with suppress(httpx2.TransportError):
        return client.get("/health").is_success
    return False
