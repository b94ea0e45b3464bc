"""The pages of the manual, and a guide as one shell script."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("src/etude/scaffold/templates/**/*.md")]


def script_of(guide):
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs/guides" / guide).read_text(), re.S | re.M)
    forms = {
        "sh": "{}",
        "python": "python - <<'PYTHON'\n{}PYTHON\n",
    }
    return "".join(forms.get(kind, "").format(text) for kind, text in blocks)


def shown_in(guide, kind):
    """What a guide shows of its input, or with `text` of its output."""
    return re.findall(rf"^```{kind}\n(.*?)^```", (ROOT / "docs/guides" / guide).read_text(), re.S | re.M)
