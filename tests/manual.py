"""The pages of the manual, and a guide as one shell script."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("src/etude/scaffold/templates/**/*.md")]


def script_of(guide):
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs/guides" / guide).read_text(), re.S | re.M)
    return "".join({"sh": text, "python": f"python - <<'PYTHON'\n{text}PYTHON\n"}[kind] for kind, text in blocks)
