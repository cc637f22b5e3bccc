"""Checks docs/public-api.txt against the library's rustdoc pages, or with --write, updates it."""

import difflib
import html
import os
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGES = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "doc/datafusion_dpp"
LISTING = ROOT / "docs/public-api.txt"

DECLARATION = r'<pre class="rust item-decl">(.*?)</pre>'
OWN_METHOD = r'<h4 class="code-header">(pub .*?)</h4>'
IMPLEMENTATION = r'<h3 class="code-header">(impl.*?)</h3>'
# Blanket implementations change with the dependencies, and are not ours.
END_OF_OWN_ITEMS = '<h2 id="synthetic-implementations"'


def text_of(markup: str) -> str:
    """Rust source without the toggles and hints that rustdoc adds."""
    markup = re.sub(r"<summary.*?</summary>|ⓘ", "", markup, flags=re.DOTALL)
    lines = html.unescape(re.sub(r"<[^>]*>", "", markup)).splitlines()
    return "".join(f"{line.rstrip()}\n" for line in lines if line.strip())


def items(page: Path) -> str:
    own = page.read_text().split(END_OF_OWN_ITEMS)[0]
    found = re.findall(f"{DECLARATION}|{OWN_METHOD}|{IMPLEMENTATION}", own, re.DOTALL)
    return "".join(text_of("".join(groups)) for groups in found)


def main() -> int:
    names = re.findall(r'href="(\w+\.\w+\.html)"', (PAGES / "all.html").read_text())
    current = "\n".join(items(PAGES / name) for name in sorted(set(names)))
    if "--write" in sys.argv:
        LISTING.write_text(current)
    changes = difflib.unified_diff(LISTING.read_text().splitlines(), current.splitlines())
    print(report := "\n".join(changes), end="")
    return 1 if report else 0


if __name__ == "__main__":
    sys.exit(main())
