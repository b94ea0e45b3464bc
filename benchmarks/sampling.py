"""Etude's sampler against `generate` and against llama.cpp's server, on the same prompts in the same run.

Every side stops at the end of a reply, and is credited with the tokens up to it. None starts with a prompt cached, and
all have as many threads as PyTorch takes.
"""

import argparse
import asyncio
import itertools
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import torch

from etude import Project
from etude.core.messages import Message
from etude.core.sampling import Decoding
from etude.models.chat import ChatFormat
from etude.models.loading import Checkpoint, load_model
from etude.models.local import LocalModel
from etude.models.machine import has_bfloat16
from tests.llama_server import llama_server
from tests.projects import questions, write_project

DECODING = Decoding(temperature=0.8, max_tokens=48, top_k=20)
LLAMA_SETTINGS = [("BF16", 32, "off"), ("BF16", 32, "on"), ("BF16", 128, "off"), ("Q8_0", 128, "on")]
"""The format of the weights, the slots, and flash attention."""
SYSTEM = "You write clear, detailed reports for the owner of a small business."
PLACES = ["bakery", "bicycle shop", "bookshop", "garden centre"]
TROUBLES = ["late deliveries", "rising rent", "staff who leave", "empty mornings"]
ASKS = ["Describe", "Explain", "Discuss", "Analyse", "Write about", "Advise me on", "List ideas on", "Plan for"]


@dataclass(frozen=True)
class Work:
    name: str
    prompts: list[tuple[int, ...]]
    k: int


def long_prompts():
    """Sixteen prompts of about 200 tokens that differ from their first word, so that only the system text is common."""
    for number, (place, trouble) in enumerate(itertools.product(PLACES, TROUBLES)):
        days = " ".join(
            f"On {day} the {place} served {40 + 7 * number + 13 * index} customers and took {300 + 31 * index} pounds."
            for index, day in enumerate(["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"])
        )
        ask = (
            f"Write a long report on what the {place} should do next month about {trouble}. Explain each step, "
            "say what it will cost, and how the owner can tell whether it worked."
        )
        yield [Message("system", SYSTEM), Message("user", f"{trouble.capitalize()} worry the {place}. {days} {ask}")]


def short_prompts():
    for ask, place, trouble in itertools.product(ASKS, PLACES, TROUBLES):
        yield [Message("user", f"{ask} {trouble} at a {place}, at length.")]


def time_etude(checkpoint, work, exact):
    async def run():
        async with LocalModel.load(checkpoint, exact=exact) as model:
            await model.draw(work.prompts[0][-4:], Decoding(0, 2), [0])
            start = time.perf_counter()
            seeds = (range(work.k * index, work.k * (index + 1)) for index in itertools.count())
            groups = await asyncio.gather(*(model.draw(prompt, DECODING, next(seeds)) for prompt in work.prompts))
            return sum(len(one.tokens) for group in groups for one in group), time.perf_counter() - start

    return asyncio.run(run())


def time_generate(model, work, end, rows):
    torch.manual_seed(0)
    model.generate(torch.tensor([work.prompts[0][:8]], device=model.device), max_new_tokens=2)
    tokens, start = 0, time.perf_counter()
    for first in range(0, len(work.prompts), rows // work.k):
        batch = work.prompts[first : first + rows // work.k]
        width = max(map(len, batch))
        output = model.generate(
            input_ids=torch.tensor([[end] * (width - len(ids)) + list(ids) for ids in batch], device=model.device),
            attention_mask=torch.tensor([[0] * (width - len(ids)) + [1] * len(ids) for ids in batch]).to(model.device),
            do_sample=True,
            temperature=DECODING.temperature,
            top_k=DECODING.top_k,
            max_new_tokens=DECODING.max_tokens,
            num_return_sequences=work.k,
        )
        tokens += sum(row.index(end) + 1 if end in row else len(row) for row in output[:, width:].tolist())
    return tokens, time.perf_counter() - start


def time_llama(program, file, work, slots, flash):
    """One request holds all prompts. The server runs each once, and copies its cache for the k samples."""
    context = slots * (max(map(len, work.prompts)) + DECODING.max_tokens + 8)
    options = f"--parallel {slots} --ctx-size {context} --flash-attn {flash} --threads {torch.get_num_threads()}"
    body = {"samplers": ["top_k", "temperature"], "temperature": DECODING.temperature, "top_k": DECODING.top_k}
    with llama_server(f"{program} --model {file.name} --cache-ram 0 {options}", file.parent) as client:
        client.post("/completion", json=body | {"prompt": work.prompts[0][-4:], "n_predict": 2}).raise_for_status()
        start = time.perf_counter()
        body |= {"prompt": work.prompts, "n_cmpl": work.k, "n_predict": DECODING.max_tokens}
        replies = client.post("/completion", json=body, timeout=None).raise_for_status().json()
        seconds = time.perf_counter() - start
    assert len(replies) == len(work.prompts) * work.k
    return sum(reply["tokens_predicted"] for reply in replies), seconds


def write_ggufs(model, folder):
    """Etude's own export, with its matrices in each format of `LLAMA_SETTINGS`."""
    import gguf

    with Project(write_project(folder, questions(), model={"name": model}), quiet=True) as project:
        project.export_policy(folder / "export", format="gguf")
    reader = gguf.GGUFReader(folder / "export" / "model.gguf")
    files = {name: folder / f"{name}.gguf" for name, *_ in LLAMA_SETTINGS}
    for name, file in files.items():
        kind = gguf.GGMLQuantizationType[name]
        with closing(gguf.GGUFWriter(file, "llama")) as writer:
            for field in reader.fields.values():
                if not field.name.startswith(("GGUF.", "general.")):
                    writer.add_key_value(field.name, field.contents(), *field.types)
            for tensor in reader.tensors:
                if tensor.data.ndim > 1:
                    writer.add_tensor(tensor.name, gguf.quantize(tensor.data.astype("float32"), kind), raw_dtype=kind)
                else:
                    writer.add_tensor(tensor.name, tensor.data)
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
    return files


def report(name, tokens, seconds):
    print(f"  {name:<44} {tokens:>5} tokens in {seconds:6.1f} s: {tokens / seconds:6.1f} tokens/s", flush=True)
    return tokens / seconds


def race(work, arguments, end, files):
    length = sum(map(len, work.prompts)) // len(work.prompts)
    print(f"{work.name}: {len(work.prompts)} prompts of {length} tokens, k={work.k}, {DECODING}")
    checkpoint, ours, theirs = Checkpoint(arguments.model), {}, {}
    for name, exact in [("float32", True), ("bfloat16", False)][: 1 + has_bfloat16()]:
        ours[name] = report(f"etude, {name}", *time_etude(checkpoint, work, exact))
    for rows in arguments.rows if work.k > 1 else ():
        rate = report(f"generate, float32, {rows} rows", *time_generate(load_model(checkpoint), work, end, rows))
        theirs["generate"] = max(rate, theirs.get("generate", 0))
    for kind, slots, flash in LLAMA_SETTINGS if files else ():
        timed = time_llama(arguments.llama_server.resolve(), files[kind], work, slots, flash)
        rate = report(f"llama.cpp, {kind}, {slots} slots, flash attention {flash}", *timed)
        theirs[f"llama.cpp in {kind}"] = max(rate, theirs.get(f"llama.cpp in {kind}", 0))
    for (name, rate), (rival, best) in itertools.product(ours.items(), theirs.items()):
        print(f"  etude in {name} / best {rival}: {rate / best:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rows", type=int, nargs="*", default=[16, 32, 64, 128], help="batch sizes for generate")
    parser.add_argument("--llama-server", type=Path, help="the program, built for this CPU")
    arguments = parser.parse_args()
    chat = ChatFormat.load(Checkpoint(arguments.model))
    with tempfile.TemporaryDirectory() as folder:
        files = write_ggufs(arguments.model, Path(folder)) if arguments.llama_server else {}
        for name, prompts, k in [("Long", long_prompts(), 8), ("Short", short_prompts(), 1)]:
            race(Work(name, [chat.prompt(messages) for messages in prompts], k), arguments, chat.end_of_turn, files)


if __name__ == "__main__":
    main()
