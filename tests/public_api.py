"""Compare the public API, as rustdoc shows it, with tests/public-api.txt: public_api.py DOC_FOLDER [--update]."""

import difflib
import html
import re
import sys
from collections.abc import Iterator
from pathlib import Path

LISTING = Path(__file__).with_name("public-api.txt")
DECLARATION = re.compile(r'<pre class="rust item-decl">(.*?)</pre>|<h[34] class="code-header">(.*?)</h[34]>', re.DOTALL)


def declarations(page: str) -> Iterator[str]:
    # A long enum's variants are behind a button.
    page = re.sub(r'<summary class="hideme">.*?</summary>', "", page)
    own, _, automatic = page.split('id="blanket-implementations"')[0].partition('id="synthetic-implementations"')
    for part, wanted in ((own, ""), (automatic, r"\b(Send|Sync) for")):
        for match in DECLARATION.finditer(part):
            text = " ".join(
                html.unescape(re.sub(r"<[^>]*>", "", (match[1] or match[2]).replace("<div", " <div"))).split()
            )
            # The methods of other crates' traits follow from the line of their `impl`.
            if re.search(wanted, text) and (match[1] or text.startswith(("pub ", "impl", "type "))):
                yield text


def main() -> None:
    folder, lines = Path(sys.argv[1]), []
    for path in sorted(folder.glob("sunstar*/**/*.*.html")):
        found = [f"    {text}\n" for text in declarations(path.read_text())]
        lines += (
            [f"{'::'.join(path.relative_to(folder).parent.parts)}::{path.name.split('.')[1]}\n", *found]
            if found
            else []
        )
    if "--update" in sys.argv:
        LISTING.write_text("".join(lines))
    elif changes := list(difflib.unified_diff(LISTING.read_text().splitlines(keepends=True), lines, n=1)):
        sys.exit(
            f"{''.join(changes)}The public API changed. Nothing released may go; to accept additions, add --update."
        )


if __name__ == "__main__":
    main()
