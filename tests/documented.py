"""The commands that the manual shows."""

import re
import shlex

from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = [block for page in PAGES for block in re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.DOTALL)]
LINES = list(dict.fromkeys(line.split(" #")[0].strip() for block in BLOCKS for line in block.splitlines()))


def documented(start):
    """The words after `nexttake` of the one line that starts so. Flags added after them take precedence."""
    (line,) = (line for line in LINES if line.startswith(start))
    words = shlex.split(line)
    return words[1 + next(i for i, word in enumerate(words) if word.startswith("nexttake")) :]
