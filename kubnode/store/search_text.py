"""The form in which names, IDs and descriptions are stored for a search, and in which its words are read.

A change to this form needs a migration that rewrites `jobs.search_text` and `jobs.description_text`.
"""

import re
import unicodedata

# Unicode does not decompose these into a letter and an accent.
_PLAIN = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe", "þ": "th"}
)
_LONGEST = 600  # Postgres cannot index a long value


def words(text: str) -> list[str]:
    """In lower case, without accents or punctuation: "O'Brien^Zoë" is obrien and zoe."""
    plain = unicodedata.normalize("NFKD", text).casefold().translate(_PLAIN)
    return list(filter(None, ("".join(filter(str.isalnum, word)) for word in re.split(r"[\s,^=]", plain))))


def search_text(*texts: str | None) -> str | None:
    """Each word follows a space, so that its start can be matched."""
    return "".join(f" {word}" for text in texts for word in words(text or ""))[:_LONGEST] or None
