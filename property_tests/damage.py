"""Good text with a few words or lines gone wrong, which gets further into a parser than random bytes do."""

import re

from hypothesis import strategies as st

NUMBERS = ["0", "-1", "1.5", "1e999", "nan", "NaN", "Infinity", "9" * 400, "9" * 5000, "\u00b2", "\u0663"]
WORDS = ["", " ", "\0", "\r", "N/A", "late", "null", "true", "[]", "{}", '""', '"\\ud800"', "[" * 2000, "a " * 2000]
ODD = st.sampled_from([word.encode() for word in (*NUMBERS, *WORDS)]) | st.binary(max_size=4)
_WORD = re.compile(rb'"[^"]*"|[\w.]+')


@st.composite
def damaged(draw, text, keep_keys=False):
    """With `keep_keys`, each line stays one line with the same first word, as our scripts see to that."""
    lines = text.encode().splitlines(keepends=True)
    for _ in range(draw(st.integers(1, 3))):
        number = draw(st.sampled_from(range(len(lines))))
        line = lines[number]
        words = list(_WORD.finditer(line, line.find(b" ") if keep_keys else 0))
        change = draw(st.sampled_from(["word", "word", "word", "drop", "repeat"]))
        if change == "word" and words:
            word, odd = draw(st.sampled_from(words)), draw(ODD)
            lines[number] = line[: word.start()] + (odd.replace(b"\n", b"") if keep_keys else odd) + line[word.end() :]
        elif change == "repeat":
            lines.insert(number, line)
        else:
            lines[number] = b""
    return b"".join(lines)
