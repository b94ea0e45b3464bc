"""`init --from` and `distill` on public prompts without their labels, and the gate's bound in simulation.

`banking` has a scripted teacher that knows Banking77's labels. `snips` has SmolLM2-1.7B behind llama.cpp name each
prompt's intent. Both need ETUDE_DATA.
"""

import argparse
import os
import random
import signal
import tempfile
import time
from pathlib import Path

import numpy as np
import openai

from benchmarks.demo import etude
from benchmarks.scoreboard import percent, read_csv, read_jsonl, write_csv
from etude import Project
from etude.core.loss import Losses, effective_size
from etude.evaluate.tries import level
from etude.export import gguf
from etude.export.source import Source
from etude.models.loading import Checkpoint
from etude.project.config import amend_config
from tests.llama_server import llama_server
from tests.loopback import ChatServer
from tests.projects import start, url_of

TEACHER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
INTENTS = {
    "GetWeather": "Will it snow in Oslo on Friday?",
    "PlayMusic": "Put on some early jazz",
    "AddToPlaylist": "Add this tune to my running list",
    "BookRestaurant": "Reserve a table for two at eight",
    "RateBook": "Give this novel three stars",
    "SearchScreeningEvent": "Which films are on at the cinema tonight?",
    "SearchCreativeWork": "Look up the painting called Blue Harbour",
}
GRAMMAR = {"grammar": "root ::= " + " | ".join(f'"{intent}"' for intent in INTENTS)}
"""Without it, this teacher makes up intents."""
TIMED = 60


def distill(folder, prompts, system, url, max_loss, extra_body=None):
    folder.mkdir(parents=True, exist_ok=True)
    source, project = write_csv(folder / "prompts.csv", [{"text": text} for text in prompts]), folder / "project"
    if not project.exists():
        etude("init", project, "--from", source, "--system", system, "--model", "teacher", "--base-url", url)
    amend_config(project, {"teacher": {"base_url": url, "extra_body": extra_body or {}}})
    measured = etude("-C", project, "distill", "--max-loss", max_loss)
    result, own = measured.result, measured.result["self_agreement"]
    print(
        f"\n--max-loss {max_loss}: {measured.seconds:.0f} s, {measured.peak_gb:.1f} GB, {result['teacher_calls']} calls"
    )
    for rung in result["ladder"]:
        print(f"  {rung['method']:<12}{percent(rung['rate']):>7}, handles {percent(rung['handled'])}  {rung['note']}")
    for split in ("dev", "test"):
        share = result[split]
        print(
            f"  {split}: handles {percent(share['handled'])} of {share['n']}, agreement {percent(share['agreement'])}"
        )
    print(f"  promoted: {result['promoted']}; loss on dev: {result['gate'] and result['gate']['loss']}")
    print(
        f"  the teacher agrees with itself on {percent(own and own['value'])}; {result['savings']}", *result["advice"]
    )
    return project


def banking(data, folder, options):
    labels = {row["text"].strip(): row["category"] for row in read_csv(data / "banking77" / "train.csv")}
    with ChatServer(lambda body: labels[body["messages"][-1]["content"].strip()]) as server:
        for max_loss in options.max_loss or (0.05, 0.02):
            distill(folder / f"banking-{max_loss}", labels, "Name the intent.", server.url, max_loss)


def snips(data, folder, options):
    texts = sorted({row["prompt"] for row in read_jsonl(data / "snips" / "tasks.jsonl")})
    examples = "".join(f"\n{text} -> {intent}" for intent, text in INTENTS.items())
    system = (
        f"Classify the user's request. Do not answer it. Reply with only its intent, as in these examples:{examples}"
    )
    if not (file := folder / "model.gguf").exists():
        gguf.write(Source.load(Checkpoint(TEACHER)), folder)
    with llama_server(f"{options.llama_server} --model {file} --parallel 16 --ctx-size 8192", folder) as server:
        prompts, url = random.Random(0).sample(texts, options.rows), f"{server.url}/v1"
        [max_loss] = options.max_loss or [0.05]
        project = distill(folder / "snips", prompts, system, url, max_loss, GRAMMAR)
        with Project(project, quiet=True) as opened:
            test = [task.prompt for task in opened.tasks("test")][:TIMED]
        with start(project, "serve", "--port", "0") as served:
            try:
                routed, direct = (timed(one, system, test) for one in (f"{url_of(served)}/v1", url))
            finally:
                served.send_signal(signal.SIGINT)
    for name, summary in (("mean", np.mean), ("median", np.median)):
        before, after = 1000 * summary(direct), 1000 * summary(routed)
        print(f"  {name} of {len(test)} in a row: {before:.0f} ms -> {after:.0f} ms, {before / after:.1f} times")


def timed(url, system, texts):
    """The first request loads the model, and is left out."""
    seconds = []
    with openai.OpenAI(base_url=url, api_key="unused") as client:
        for text in [texts[-1], *texts]:
            began, messages = (
                time.perf_counter(),
                [{"role": "system", "content": system}, {"role": "user", "content": text}],
            )
            client.chat.completions.create(model="teacher", messages=messages, temperature=0, extra_body=GRAMMAR)
            seconds.append(time.perf_counter() - began)
    return seconds[1:]


def simulation(*_):
    """A first test at a bound of 5%, where the true loss is 5.01%. A group's rows share their fate."""
    dice, trials = np.random.default_rng(0), 10_000
    print(f"{'dev rows':>8}{'single':>9}{'groups':>9}{'paired':>9}{'paired, groups':>16}")
    for rows in (20, 50, 72, 100, 200, 500, 1000, 2000):
        shares = []
        for gain, largest in ((None, 1), (None, 12), (0.03, 1), (0.03, 12)):
            sizes = np.minimum(dice.geometric(0.5, rows), largest)
            sizes = sizes[np.cumsum(sizes) <= rows]
            size = effective_size(str(group) for group, count in enumerate(sizes) for _ in range(count))
            fates = dice.random((trials, len(sizes)))
            lost, gained = (
                mask @ sizes / sizes.sum() for mask in (fates < 0.0501 + (gain or 0), fates > 1 - (gain or 0))
            )
            tests = (Losses(size, one, gain and other) for one, other in zip(lost, gained, strict=True))
            shares.append(sum(test.p_value(0.05) <= level(1) for test in tests) / trials)
        print(
            f"{rows:>8}" + "".join(f"{percent(one):>{width}}" for one, width in zip(shares, (9, 9, 9, 16), strict=True))
        )


def main():
    jobs = {"banking": banking, "snips": snips, "simulation": simulation}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--folder", type=Path, help="to keep the projects in")
    parser.add_argument("--max-loss", type=float, nargs="+")
    parser.add_argument("--rows", type=int, default=1000, help="of snips")
    parser.add_argument("--llama-server", default="llama-server", help="the program, built for this CPU")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := (options.folder or Path(scratch)).absolute()).mkdir(exist_ok=True)
        jobs[options.job](Path(os.environ.get("ETUDE_DATA", "")), folder, options)


if __name__ == "__main__":
    main()
