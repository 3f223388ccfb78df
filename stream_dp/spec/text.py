"""The one form in which users, keys and `where` values are compared."""

import codecs
import re
import unicodedata

# The fields of a key are joined by a character that no field may hold.
KEY_SEPARATOR = "\0"

# Only a whole number loses its zeros: `v1.0` and `1.2.0` are names.
_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)\.0+")

# As pandas and spreadsheets write booleans.
_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}


def canonical(value: str | int | float | bool) -> str:
    """Return the text by which `value` is compared, whichever format it came in.

    It is trimmed and in Unicode's composed form (NFC). `42`, `42.0` and `" 42 "` give `42`, while `007`
    stays as it is. Booleans give `true` and `false`.
    """
    text = unicodedata.normalize("NFC", str(value).strip())
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return whole[1]
    return _BOOLEANS.get(text, text)


def codec_name(name: str) -> str:
    """The one name of a text encoding. Raises ValueError if there is none."""
    try:
        found = codecs.lookup(name).name.removesuffix("-sig")
        "a".encode(found)
    except (LookupError, ValueError):
        found = "idna"
    # These are for host names and Python's source, and some take quadratic time.
    if found in ("idna", "punycode", "unicode-escape", "raw-unicode-escape"):
        raise ValueError(f'{name[:40]!a} is not a text encoding; use a name such as "utf-8", "cp1252" or "utf-16"')
    return found
