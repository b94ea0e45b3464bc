"""Options that several commands share. The operations check their values, so Python callers get the same errors."""

from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what is there already.")]
Seed = Annotated[int, typer.Option(help="The same seed repeats or resumes a run; another makes a new one.")]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Ray cluster: auto, HOST:6379 or ray://HOST:10001.")]
Rounds = Annotated[int | None, typer.Option(help="Rounds of collecting and training.")]
Method = Annotated[str | None, typer.Option(metavar="sft|dpo|grpo", help="How to train.")]
Unverified = Annotated[bool | None, typer.Option("--unverified", help="Train on samples whatever their verdict.")]
Split = Annotated[str, typer.Option(metavar="train|dev|test|all", help="The tasks to run on.")]
PolicyName = Annotated[str, typer.Argument(help="current, base, teacher, or the start of an id.")]
