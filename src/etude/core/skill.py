"""A skill in the Agent Skills format: a folder with a SKILL.md, which has YAML front matter and then instructions."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from etude.core.hashing import short_id, with_lf
from etude.core.messages import Message, from_chat, to_chat

MAIN_FILES = ("SKILL.md", "skill.md")
EXAMPLES = "references/worked-examples.jsonl"
DESCRIPTION = "description"
POINTER = f"Before you start, read the worked examples in [{EXAMPLES}]({EXAMPLES})."

Example = tuple[Message, ...]
"""A request, and the turns that answered it well."""

_FRONT_MATTER = re.compile(r"\ufeff?\s*---[ \t]*(?:\r\n|\r|\n)(.*?)(?<=[\r\n])---[ \t]*(?:\r\n|\r|\n|\Z)", re.DOTALL)
_LINE_END = re.compile(r"\r\n|\r|\n")
_PLAIN_VALUE = re.compile(r"^([\w-]+):[ \t]+(?![|>])(?!\".*\"[ \t]*$|'.*'[ \t]*$)(\S.*)$", re.MULTILINE)
_DESCRIBED = re.compile(r"(?<![^\r\n])description[ \t]*:[^\r\n]*(?:(?:\r\n|\r|\n)+[ \t][^\r\n]*)*", re.IGNORECASE)
_PROSE = (".md", ".markdown", ".txt", ".rst")
_MOST_FRONT_MATTER = 20_000
_LONGEST = {"name": 64, "description": 1024, "compatibility": 500}


@dataclass(frozen=True)
class Skill:
    """Raises ValueError unless it has a readable SKILL.md with a name and a description."""

    files: Mapping[str, bytes]
    """By relative path, with forward slashes."""
    executable: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        for key in ("name", "description"):
            if not isinstance(value := self._properties.get(key), str) or not value.strip():
                raise ValueError(f"the front matter of {self.main} needs a line such as `{key}: ...`")
        _ = self.examples

    @classmethod
    def blank(cls) -> Self:
        """What is improved where the user has no skill yet."""
        text = "---\nname: learned\ndescription: How to do this project's tasks well. Use it for each of them.\n---\n"
        return cls({MAIN_FILES[0]: text.encode()})

    @cached_property
    def digest(self) -> str:
        """The same whether its text files end their lines with LF or with CRLF."""
        return self._digest(self.lf_files)

    @property
    def exact_digest(self) -> str:
        """Of its bytes as they are, under which release 0.1.0 stored it."""
        return self._digest(self.files)

    @cached_property
    def lf_files(self) -> Mapping[str, bytes]:
        return {path: with_lf(content) for path, content in self.files.items()}

    @property
    def main(self) -> str:
        if found := next((name for name in MAIN_FILES if name in self.files), None):
            return found
        raise ValueError(f"it has no {MAIN_FILES[0]}")

    @property
    def name(self) -> str:
        """As the format allows it, and so safe as a folder's name."""
        words = re.findall(r"[^\W_]+", self._value("name").lower())
        return "-".join(words)[: _LONGEST["name"]].strip("-") or "skill"

    @property
    def body(self) -> str:
        """All that follows the front matter, with LF line ends."""
        return _LINE_END.sub("\n", self._parts.string[self._parts.end() :])

    @cached_property
    def instructions(self) -> str:
        """For a model that is shown the examples, and cannot open files."""
        return self.body.replace(POINTER, "").strip()

    @cached_property
    def texts(self) -> Mapping[str, str]:
        """All that an edit may change: the body under "", the description, and each reference file by its path."""
        prose = {path: content for path, content in self.lf_files.items() if path.lower().endswith(_PROSE)}
        files = {path: content.decode(errors="replace") for path, content in prose.items() if path != self.main}
        readable = {path: text for path, text in sorted(files.items()) if not {"\0", "\ufffd"} & {*text}}
        return {"": self.body, DESCRIPTION: str(self._properties[DESCRIPTION]).strip()} | readable

    @cached_property
    def examples(self) -> tuple[Example, ...]:
        lines = enumerate(self.files.get(EXAMPLES, b"").splitlines(), start=1)
        return tuple(_example(line, number) for number, line in lines if line.strip())

    @property
    def size(self) -> int:
        """The bytes that a model reads each time that it uses the skill."""
        return len(self.lf_files[self.main]) + len(self.lf_files.get(EXAMPLES, b""))

    def faults(self, folder: str) -> Iterator[str]:
        """Where it departs from the format, in a folder of that name. Agents differ in what they put up with."""
        if self._value("name") != self.name:
            yield f"its name should be lower-case letters, digits and single hyphens, such as {self.name!r}"
        elif unicodedata.normalize("NFKC", folder) != self.name:
            yield f"its folder should have its name, {self.name!r}"
        for key, most in _LONGEST.items():
            if len(self._value(key)) > most:
                yield f"its {key} is longer than {most} characters"

    def replacing(self, old: str, new: str, place: str = "") -> Self:
        """With `new` for `old` in one of its `texts`, or at its end if `old` is empty. Every other byte stays."""
        if place not in self.texts:
            raise ValueError(f'"file" is one of {", ".join(filter(None, self.texts))}, or is left out')
        if place == DESCRIPTION:
            return self._described(old, new)
        text, start = (self.files[place].decode(), 0) if place else (self._parts.string, self._parts.end())
        line_end = "\r\n" if "\r\n" in text else "\r" if "\r" in text and "\n" not in text else "\n"
        if old:
            lines = r"(?:\r\n|\r(?!\n)|(?<!\r)\n)".join(map(re.escape, old.split("\n")))
            found = list(re.compile(f"(?=({lines}))").finditer(text, start))  # places may overlap
            if len(found) != 1:
                raise ValueError(f"the text to replace is in the skill {len(found)} times, and must be there once")
            before, after = text[: found[0].start()], text[found[0].end(1) :]
        else:
            missing = next(count for count in range(3) if (text + line_end * count).endswith(line_end * 2))
            before, after = text + line_end * missing, line_end
        return self._with(place or self.main, (before + new.replace("\n", line_end) + after).encode())

    def with_examples(self, examples: Iterable[Example]) -> Self:
        """With these in place of its own, and a line in SKILL.md that points to them."""
        rows = (json.dumps({"messages": [*map(to_chat, one)]}, ensure_ascii=False) + "\n" for one in examples)
        skill = self._with(EXAMPLES, "".join(rows).encode())
        return skill if EXAMPLES in self.body else skill.replacing("", POINTER)

    def examples_for(self, messages: Iterable[Message]) -> list[Example]:
        """Without any that answers these very messages: a task is never shown its own solution."""
        asked = {message.text for message in messages if message.role == "user"}
        return [one for one in self.examples if not {turn.text for turn in one if turn.role == "user"} <= asked]

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        """For another process. What has been parsed cannot be pickled."""
        return type(self), (dict(self.files), self.executable)

    def _described(self, old: str, new: str) -> Self:
        """As a quoted string, so that no edit can add a key to the front matter."""
        text, said = self._parts.string, self.texts[DESCRIPTION]
        if old and (times := said.count(old)) != 1:
            raise ValueError(f"the text to replace is in the description {times} times, and must be there once")
        changed = " ".join((said.replace(old, new) if old else f"{said} {new}").split())
        if len(changed) > _LONGEST[DESCRIPTION] or not (found := _DESCRIBED.search(text, *self._parts.span(1))):
            raise ValueError(f"the description cannot be changed to that: it holds {_LONGEST[DESCRIPTION]} characters")
        line = f"{DESCRIPTION}: {json.dumps(changed, ensure_ascii=False)}"
        return self._with(self.main, (text[: found.start()] + line + text[found.end() :]).encode())

    def _digest(self, files: Mapping[str, bytes]) -> str:
        hashes = {path: hashlib.sha256(content).hexdigest() for path, content in files.items()}
        return short_id(hashes, sorted(self.executable))

    def _with(self, path: str, content: bytes) -> Self:
        return replace(self, files={**self.files, path: content})

    def _value(self, key: str) -> str:
        return unicodedata.normalize("NFKC", str(self._properties.get(key, "")).strip())

    @cached_property
    def _parts(self) -> re.Match[str]:
        try:
            text = self.files[self.main].decode()
        except UnicodeDecodeError:
            text = "\0"
        if "\0" in text:
            raise ValueError(f"{self.main} is not UTF-8 text. Save it as UTF-8")
        if parts := _FRONT_MATTER.match(text):
            return parts
        raise ValueError(f"{self.main} must start with front matter: a line `---`, a name, a description, and `---`")

    @cached_property
    def _properties(self) -> Mapping[str, Any]:
        """Agents take `description: Use when: x`, which is not YAML. So a second try quotes such values."""
        import yaml

        if len(self._parts[1]) > _MOST_FRONT_MATTER:
            raise ValueError(f"the front matter of {self.main} is longer than {_MOST_FRONT_MATTER:,} characters")
        text = _LINE_END.sub("\n", self._parts[1]).replace("\xa0", " ")
        for form in (text, _PLAIN_VALUE.sub(r"\1: >-\n \2", text.replace("\t", " "))):
            try:
                properties = yaml.load(form, yaml.BaseLoader)
            except (yaml.YAMLError, RecursionError):
                continue
            return {key.lower(): value for key, value in properties.items()} if isinstance(properties, dict) else {}
        raise ValueError(f"the front matter of {self.main} is not YAML. Give each key a line, as in `name: my-skill`")


def _example(line: bytes, number: int) -> Example:
    try:
        example = tuple(map(from_chat, json.loads(line)["messages"]))
    except (ValueError, LookupError, TypeError, RecursionError):
        example = ()
    if not example or (example[0].role, example[-1].role) != ("user", "assistant"):
        raise ValueError(f"{EXAMPLES}, line {number}: expected {{\"messages\": [a user's, ..., an assistant's]}}")
    return example
