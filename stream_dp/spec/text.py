"""The one form in which users, keys and `where` values are compared."""

import re
import unicodedata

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
