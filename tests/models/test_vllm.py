"""Adapters on a mock of vLLM's LoRA routes, written from its documentation and its error messages."""

from contextlib import contextmanager
from pathlib import Path

import pytest
from fastapi import APIRouter, Request
from starlette.responses import JSONResponse, PlainTextResponse

from tests.chatting import chatting, texts
from tests.loopback import completion
from tests.projects import etude, questions, quick_learner, write_project
from tests.serving import serving

pytestmark = pytest.mark.slow


class Vllm:
    """Its base model says `no`, and any adapter `adapted`: a text, and its log-probability."""

    def __init__(self, runtime_loading=True, adapted=("yes", -0.5)):
        self.adapted = adapted
        self.adapters, self.loads, self.chats, self.routes = {}, [], [], APIRouter(prefix="/v1")
        self.routes.post("/chat/completions")(self.chat)
        if runtime_loading:
            self.routes.post("/load_lora_adapter")(self.load)
            self.routes.post("/unload_lora_adapter")(self.unload)

    async def chat(self, request: Request):
        body = await request.json()
        if body["model"] not in ("base", *self.adapters):
            return refusal(404, f"The model `{body['model']}` does not exist.")
        self.chats.append((body["model"], body["messages"][0]["content"].split()[0]))
        text, logprob = ("no", -0.5) if body["model"] == "base" else self.adapted
        reply = completion(text, usage=None)
        if body.get("logprobs"):
            reply["choices"][0]["logprobs"] = {"content": [{"token": text, "logprob": logprob}]}
        return reply

    async def load(self, request: Request):
        body = await request.json()
        name, path = body["lora_name"], body["lora_path"]
        if not path:
            return refusal(400, "Both 'lora_name' and 'lora_path' must be provided.")
        if name in self.adapters:
            return refusal(400, f"The lora adapter '{name}' has already been loaded.")
        if not Path(path, "adapter_config.json").is_file():
            return refusal(404, f"No adapter found for {path}")
        self.adapters[name] = path
        self.loads.append(path)
        return PlainTextResponse(f"Success: LoRA adapter '{name}' added successfully.")

    async def unload(self, request: Request):
        del self.adapters[name := (await request.json())["lora_name"]]
        return PlainTextResponse(f"Success: LoRA adapter '{name}' removed successfully.")


def refusal(status, message):
    return JSONResponse({"error": {"message": message, "code": status}}, status)


@contextmanager
def on_vllm(folder, weights, vllm, **more):
    with serving(vllm.routes) as server:
        model = {"name": "base", "base_url": f"{server.url}/v1", "weights": str(weights), "load_adapters": True} | more
        yield write_project(folder, questions(8, 16, 4), **quick_learner(weights, model=model))


def test_both_sides_of_the_gate_run_on_the_server_and_the_adapter_is_unloaded(tmp_path, tiny_folder):
    with on_vllm(tmp_path, tiny_folder, vllm := Vllm()):
        result = etude(tmp_path, "improve")
    assert (result["promoted"], set(vllm.loads), vllm.adapters) == (True, {result["adapter"]}, {})
    candidate = f"etude-{Path(result['adapter']).name}"
    assert (vllm.chats.count(("base", "dev")), vllm.chats.count((candidate, "dev"))) == (16, 16)


def test_a_server_that_loads_no_adapters_is_found_out_before_any_sampling(tmp_path, tiny_folder):
    with on_vllm(tmp_path, tiny_folder, vllm := Vllm(runtime_loading=False)):
        assert "VLLM_ALLOW_RUNTIME_LORA_UPDATING" in etude(tmp_path, "improve", status=1)["error"]
    assert vllm.chats == []


def test_an_adapter_that_the_server_ignores_stops_the_run_but_one_that_moves_no_word_does_not(promoted, tiny_folder):
    with on_vllm(promoted, tiny_folder, vllm := Vllm(adapted=("no", -0.5))):
        assert "answers exactly as base does" in etude(promoted, "eval", status=1)["error"]
        assert (len(vllm.chats), vllm.adapters) == (2, {})
        vllm.adapted = ("no", -0.499)
        assert etude(promoted, "collect", "-k", 1)["attempts"] == 8


def test_an_adapter_is_shared_and_is_loaded_again_after_a_restart(promoted, tiny_folder):
    in_process = etude(promoted, "eval")["run"]
    with on_vllm(promoted, tiny_folder, vllm := Vllm()), chatting(promoted) as client:
        assert texts(client.ask("hi")) == ["yes"]
        assert etude(promoted, "eval")["run"] != in_process
        assert (len(vllm.loads), len(vllm.adapters)) == (1, 1)
        vllm.adapters.clear()
        assert texts(client.ask("hi")) == ["yes"]
        etude(promoted, "policy", "rollback")
        assert (texts(client.ask("hi")), vllm.adapters) == (["no"], {})


def test_the_server_is_given_its_own_path_to_the_adapters(promoted, tiny_folder, tmp_path):
    with on_vllm(promoted, tiny_folder, Vllm(), adapters_path=str(mount := tmp_path / "mount")):
        error = etude(promoted, "eval", status=1)["error"]
        assert (f"No adapter found for {mount}" in error, "adapters_path" in error) == (True, True)
        mount.symlink_to(promoted / ".etude" / "adapters")
        collection = etude(promoted, "collect", "-k", 1)
    assert (collection["passed"], collection["model_calls"]) == (8, 1 + 2 + 8 + 1)  # to load, check and unload it


@pytest.mark.parametrize("keys", [{"load_adapters": True}, {"adapters_path": "/adapters"}])
def test_the_settings_need_each_other(tmp_path, keys):
    write_project(tmp_path, questions(), model={"name": "m"} | keys)
    assert "load_adapters needs base_url and weights" in etude(tmp_path, "policy", "list", status=2)["error"]
