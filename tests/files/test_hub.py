"""Data sets from a mock of the Hub on loopback, through the libraries that users have."""

import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

from etude.core.errors import InputError
from etude.files.hub import HubDataset

OLD, NEW = "a" * 40, "b" * 40
CARD = """---
configs:
- config_name: moods
  data_files:
  - {split: train, path: moods/first.jsonl}
  - {split: validation, path: moods/second.jsonl}
- config_name: vast
  data_files: vast.jsonl
dataset_info:
- config_name: moods
  features:
  - {name: text, dtype: string}
  - {name: label, dtype: {class_label: {names: {'0': sad, '1': glad}}}}
- config_name: vast
---
"""
REPO = re.compile(r"/(?:api/)?datasets/cafe/notes(?:/(revision|resolve|tree|paths-info)/([^/]+)/?(.*))?")


def files_at(commit):
    def rows(day):
        return "".join(json.dumps({"text": f"{day} {n} of {commit[0]}", "label": n % 2}) + "\n" for n in range(4))

    return {
        "README.md": CARD,
        "moods/first.jsonl": rows("Day"),
        "moods/second.jsonl": rows("Night"),
        "vast.jsonl": "{}",
    }


class Hub(BaseHTTPRequestHandler):
    """It is also the proxy, so that a call to any other host is seen, and goes nowhere."""

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.server.asked.append(f"{self.command} {self.path}")
        if not (match := REPO.fullmatch(unquote(urlsplit(self.path).path))):
            return self.send(404, "", {"X-Error-Code": "RepoNotFound"})
        route, revision, name = match.groups()
        files = files_at(commit := revision if revision in (OLD, NEW) else self.server.main)
        sizes = {one: 10**10 if one == "vast.jsonl" else len(text) for one, text in files.items()}
        entries = [{"type": "file", "path": one, "size": len(files[one]), "oid": "0"} for one in files]
        entries.append({"type": "directory", "path": "moods", "oid": "0"})
        if route == "resolve" and name in files:
            tag = hashlib.sha1(files[name].encode()).hexdigest()
            return self.send(200, files[name], {"X-Repo-Commit": commit, "ETag": tag})
        if route == "resolve":
            return self.send(404, "", {"X-Repo-Commit": commit, "X-Error-Code": "EntryNotFound"})
        if route == "tree":
            return self.send(200, json.dumps([one for one in entries if one["path"].rpartition("/")[0] == name]))
        if route == "paths-info":
            return self.send(200, json.dumps([one for one in entries if one["path"] in unquote(body)]))
        siblings = [{"rfilename": one, "size": size} for one, size in sizes.items()]
        return self.send(200, json.dumps({"id": "cafe/notes", "sha": commit, "siblings": siblings}))

    do_GET = do_HEAD = do_POST = do_CONNECT = answer

    def send(self, status, text, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(text), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked, server.main = [], OLD
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


READ = """
import json, pathlib, sys
from etude.core.errors import EtudeError
from etude.files.hub import HubDataset, locate
from etude.files.tables import read_rows

def read(text):
    try:
        path = str(HubDataset.typed(text).pinned())
        return {"path": path, "rows": [row.values for row in read_rows(locate(path, pathlib.Path()))]}
    except EtudeError as error:
        return str(error)

print(json.dumps([*map(read, sys.argv[1:]), "datasets" in sys.modules]))
"""


def read(hub, folder, *names, **settings):
    """In a process of its own, since the libraries read their settings on import."""
    url = f"http://127.0.0.1:{hub.server_port}"
    env = {name: value for name, value in os.environ.items() if not re.match("(?i)hf_|.*_proxy$", name)}
    env |= {"HF_ENDPOINT": url, "HF_HOME": str(folder), "https_proxy": url, "no_proxy": "127.0.0.1", **settings}
    done = subprocess.run([sys.executable, "-c", READ, *names], env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
def test_a_data_set_is_pinned_and_then_read_from_the_cache(hub, tmp_path):
    names = "cafe/notes:moods", "cafe/notes", "cafe/notes:mods", "cafe/notes:vast", "cafe/nots"
    first, unnamed, mistyped, vast, missing, other, _ = read(hub, tmp_path, *names, f"hf:cafe/notes:moods@{NEW}")
    assert first["path"] == f"hf:cafe/notes:moods@{OLD}"
    assert first["rows"][1] == {"text": "Day 1 of a", "label": "glad", "split": "train"}
    assert [row["split"] for row in first["rows"]] == ["train"] * 4 + ["dev"] * 4
    assert other["rows"][0]["text"] == "Day 0 of b"
    assert unnamed == mistyped == "cafe/notes has the configs moods, vast. Name one, as in cafe/notes:moods"
    assert "larger than 2 GB" in vast
    assert "does not exist" in missing
    assert not [line for line in hub.asked if line.startswith("CONNECT") or line.endswith("/vast.jsonl")]

    hub.main, hub.asked[:] = NEW, []
    again, unpinned, imported = read(hub, tmp_path, first["path"], "cafe/notes:moods", HF_HUB_OFFLINE="1")
    assert (again, imported, hub.asked) == (first, False, [])
    assert "HF_HUB_OFFLINE" in unpinned


@pytest.mark.parametrize(
    "path",
    ["notes", "data/notes.csv", "data/notes.jsonl.gz", "./a/b", "../a", "/a/b", "~/a", "a/b/c", "a/", "here/notes"],
)
def test_what_is_plainly_a_path_is_no_id(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "here").mkdir()
    assert HubDataset.typed(path) is None


def test_the_ways_to_write_an_id():
    assert HubDataset.typed("cafe/notes-v1.5:en.short@refs/pr/2") == HubDataset(
        "cafe/notes-v1.5", "en.short", "refs/pr/2"
    )
    assert HubDataset.typed("hf://datasets/cafe/notes.en") == HubDataset("cafe/notes.en")
    with pytest.raises(InputError, match="no data set's id"):
        HubDataset.typed("hf:../notes")
