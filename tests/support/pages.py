"""Follow a page of the manual as its reader does: make each edit, and run each command."""

import re
from dataclasses import dataclass

from support.tools import ROOT

ALL = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
TUTORIAL = ROOT / "docs/tutorial.md"
"""tests/test_tutorial.py runs this page, and tests/test_transcripts.py the others."""
_OFFLINE = {"validate", "cost", "where", "diff", "slots", "job", "catalog", "schema"}
GAP = "..."
"""On a line of its own, it stands for any number of printed lines. Elsewhere, for any text."""
ANSWER = "[y/N]: y"


def is_offline(words):
    """Whether a command, less `accelfleet`, needs only the fleet file."""
    return words[0] in _OFFLINE and {"--live", "--sandbox"}.isdisjoint(words)


def shown(page, start):
    """The one command of a page's transcripts that starts with this."""
    found = [c for kind, text in blocks(ROOT / page) if kind == "console" for c in commands(text)]
    (command,) = (one for one in found if one.line.startswith(start))
    return command


def blocks(page):
    """Each fenced block's language and text."""
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.S | re.M)


@dataclass
class Command:
    line: str
    shown: str
    """What the page says that it prints."""
    status: int = 0

    @property
    def typed(self):
        return "y\n" if ANSWER in self.shown else ""

    def check(self, printed):
        """Runs of spaces and blank lines do not count, so a wider column breaks no page."""
        pattern = "".join(
            r"(?:.*\n)*?" if line == GAP else ".*".join(map(re.escape, line.split(GAP))) + "\n"
            for line in _lines(self.shown)
        )
        # A terminal shows the answer to a prompt, and a pipe does not.
        printed = printed.replace(ANSWER[:-1], f"{ANSWER}\n")
        text = "".join(f"{line}\n" for line in _lines(printed))
        assert re.fullmatch(pattern, text), f"$ {self.line}\n{self.shown}\nIt printed:\n{printed}"


def _lines(text):
    lines = (re.sub("─+", "─", " ".join(line.split())) for line in text.splitlines())
    return [line for line in lines if line]


def commands(transcript):
    """Those of a `console` block. Each must exit 0, unless `echo $?` follows it."""
    found = []
    for line, shown in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", transcript, re.M):
        if line == "echo $?":
            found[-1].status = int(shown)
        else:
            found.append(Command(line.replace("\\\n", " "), shown))
    return found


def edited(text, diff):
    """Apply a `diff` block, in which a blank line separates the places that change."""
    for hunk in diff.split("\n\n"):
        lines = hunk.splitlines()
        old, new = ("".join(f"{x[1:]}\n" for x in lines if x[0] != sign) for sign in "+-")
        assert text.count(old) == 1, f"The file does not have these lines once:\n{old}"
        text = text.replace(old, new)
    return text
