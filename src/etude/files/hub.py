"""Data sets on the Hugging Face Hub. Each commit is saved once, and is from then on a folder like any other."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from filelock import FileLock

from etude.core.errors import EtudeError, InputError, gist
from etude.core.words import some
from etude.files.writing import writing_folder

_PREFIX = "hf:"
_MAX_DOWNLOAD = 2_000_000_000
"""Bytes. All tasks are held in memory."""

_NAME = r"\w[\w.-]*"
_ID = re.compile(rf"(?P<repo>(?:{_NAME}/)?{_NAME})(?::(?P<config>\w[\w .+=-]*))?(?:@(?P<revision>\w[\w./-]*))?")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{0,7}$", re.IGNORECASE)
_TIMEOUT = 10


@dataclass(frozen=True, slots=True)
class HubDataset:
    repo: str
    config: str | None = None
    revision: str | None = None

    @classmethod
    def named(cls, text: str) -> Self | None:
        """From `hf:OWNER/NAME[:CONFIG][@REVISION]`. None without the prefix."""
        if not text.startswith(_PREFIX):
            return None
        if not (match := _ID.fullmatch(re.sub(r"^hf:(/+datasets/)?", "", text))):
            raise InputError(f"{text} is no data set's id. Write {_PREFIX}OWNER/NAME, then any :CONFIG and @REVISION")
        return cls(**match.groupdict())

    @classmethod
    def typed(cls, text: str) -> Self | None:
        """The prefix may be left out where the text cannot well be a path: no file's suffix, and no such folder."""
        match = _ID.fullmatch(text)
        if not match or "/" not in match["repo"] or _SUFFIX.search(match["repo"]) or Path(text.split("/")[0]).exists():
            return cls.named(text)
        return cls(**match.groupdict())

    def __str__(self) -> str:
        return _PREFIX + self.repo + f":{self.config}" * bool(self.config) + f"@{self.revision}" * bool(self.revision)

    def pinned(self) -> Self:
        """At the commit that its revision stands for now."""
        return self if _COMMIT.fullmatch(self.revision or "") else replace(self, revision=self._about().sha)

    def folder(self) -> Path:
        """Its copy in the cache. With a commit and a copy, the Hub is not asked."""
        from huggingface_hub import cached_assets_path

        pinned = self.pinned()
        home = cached_assets_path("etude", self.repo, f"{pinned.revision}-{self.config or ''}")
        if not (copy := home / Path(self.repo).name).is_dir():
            with FileLock(home / ".lock"):
                if not copy.is_dir():
                    pinned._save(copy)
        return copy

    def _about(self) -> Any:
        from huggingface_hub import HfApi

        with self._asking():
            return HfApi().dataset_info(self.repo, revision=self.revision, files_metadata=True, timeout=_TIMEOUT)

    def _save(self, copy: Path) -> None:
        sizes = {file.rfilename: file.size or 0 for file in self._about().siblings or ()}
        import datasets

        datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # a call to another host
        with self._asking(), tempfile.TemporaryDirectory(dir=copy.parent) as scratch:
            builder = datasets.load_dataset_builder(
                f"hf://datasets/{self.repo}", self.config, revision=self.revision, cache_dir=scratch
            )
            files = (
                url.partition(f"@{self.revision}/")[2] for urls in builder.config.data_files.values() for url in urls
            )
            if sum(sizes.get(file, 0) for file in files) > _MAX_DOWNLOAD:
                raise InputError(
                    f"{self.repo} is larger than {_MAX_DOWNLOAD // 10**9} GB. Save a sample of it, and name that file"
                )
            builder.download_and_prepare()
            with writing_folder(copy) as draft:
                builder.as_dataset().save_to_disk(draft)

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except EtudeError:
            raise
        except Exception as error:  # three libraries are at work, and none lists its errors
            raise self._explained(error) from error

    def _explained(self, error: Exception) -> EtudeError:
        import httpx2
        from huggingface_hub import errors

        if isinstance(error, errors.RevisionNotFoundError):
            return InputError(f"{self.repo} has no revision {self.revision!r} on the Hub. Check it")
        if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError) or "gated" in str(error):
            return InputError(
                f"{self.repo} does not exist, as a path or as a data set on the Hub that you may read. "
                "Check the name; for a private or gated data set run `hf auth login`"
            )
        if isinstance(error, httpx2.HTTPError | ConnectionError):
            return EtudeError(
                f"{self.repo} does not exist on this machine, and the Hub does not answer ({type(error).__name__}). "
                "Check the path, or else the network, HF_ENDPOINT and HF_HUB_OFFLINE"
            )
        if isinstance(error, ValueError) and (choices := re.search(r"[Aa]vailable[^:]*: \[(.*)\]", str(error))):
            configs = re.findall(r"'([^']*)'", choices[1])
            return InputError(
                f"{self.repo} has the configs {some(configs, 60)}. Name one, as in {self.repo}:{configs[0]}"
            )
        cause = gist(error.__cause__ or error)
        return InputError(f"{self.repo} cannot be loaded from the Hub ({cause}). Download its files, and name those")


def locate(path: str, folder: Path) -> Path:
    """Where the table is that a setting names: relative to `folder`, or in the cache."""
    dataset = HubDataset.named(path)
    return dataset.folder() if dataset else folder / Path(path).expanduser()
