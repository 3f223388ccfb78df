"""A spec to start from. Fields are guessed from their names alone: no value of any event goes into it."""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Sequence

from stream_dp.escaping import json_printable, printable

# For each use, words that a field's name may hold, the likeliest first.
_HINTS = {
    "time": "timestamp datetime time_hour ts event_time created time date at when",
    "by": "country region city dest destination page path endpoint category platform os browser event type key",
    "value": "value latency duration amount price delay ms seconds size bytes score revenue total",
}
_MOST_LISTED = 200
# Words for a person, and for what may or may not stand for one.
_PEOPLE = "user customer person member patient visitor employee student subscriber shopper"
_OTHERS = "household account email username uid client device tailnum id uuid guid"
_PERSON, _ID = f"(?:{_PEOPLE.replace(' ', '|')})", " ?(?:id|uuid|guid|hash|number|no|key)"
_PLAINLY_A_PERSON = re.compile(rf"{_PERSON}|(?:.* )?(?:{_PERSON}{_ID}|e ?mail(?: address)?|user ?name)")


def _split(field: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", field).casefold())


def _words(field: str) -> set[str]:
    return {field.casefold(), *_split(field)}


def names_a_person(field: str) -> bool:
    """True of `user`, `customerId` and `User (hashed)`, but not of `user_agent`, `new_user` or `store_id`."""
    return bool(_PLAINLY_A_PERSON.fullmatch(" ".join(_split(re.sub(r"\([^()]*\)|\[[^][]*\]", "", field)))))


def user_candidates(fields: Sequence[str]) -> list[str]:
    """The fields that could say who is protected, the likeliest first."""
    hints = f"{_PEOPLE} {_OTHERS}".split()
    hinted = (field for hint in hints for field in fields if {hint, f"{hint}id"} & _words(field))
    return list(dict.fromkeys([*filter(names_a_person, fields), *hinted]))


def _comment(lead: str, fields: Sequence[str]) -> str:
    listing = printable(", ".join(fields[:_MOST_LISTED]) + (", …" if len(fields) > _MOST_LISTED else ""))
    return "".join(f"# {line}\n" for line in textwrap.wrap(f"{lead}: {listing}", 100)) if fields else ""


def _guesses(fields: Sequence[str]) -> dict[str, str]:
    """A wrong `user` protects the wrong thing and nothing shows it, so that one is never a mere guess."""
    people = list(filter(names_a_person, fields))
    guesses = {"user": people[0]} if len(people) == 1 else {}
    for use, hints in _HINTS.items():
        free = sorted((field for field in fields if field not in (*people, *guesses.values())), key=len)
        if found := [field for hint in hints.split() for field in free if hint in _words(field)]:
            guesses[use] = found[0]
    return guesses


def _quoted(text: str) -> str:
    return json_printable(json.dumps(text, ensure_ascii=False))


def template(name: str, fields: Sequence[str], encoding: str = "utf-8") -> str:
    guessed = _guesses(fields or ["user_id", "timestamp", "country", "latency_ms"])
    user, time, by, value = (_quoted(guessed.get(use, "")) for use in ("user", *_HINTS))
    mark = {use: "" if use in guessed else "FILL IN: " for use in ("user", "time")}
    sample = _comment("Fields in the sample", fields)
    candidates = "" if "user" in guessed else _comment("Candidates", user_candidates(fields))
    stream = re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_-")[:64] or "events"
    by_off, value_off = ("" if use in guessed else "# " for use in ("by", "value"))
    by, value = (text if use in guessed else '"field"' for use, text in (("by", by), ("value", value)))
    key = by[1:-1] if re.fullmatch(r'"[A-Za-z0-9_-]+"', by) else by
    encoding_line = '# encoding = "cp1252"' if encoding == "utf-8" else f'encoding = "{encoding}"'
    return f"""{sample}
[stream]
name = "{stream}"
# {mark["user"]}Who is protected. Everything that shares this value is hidden as one, so make sure it is the person.
{candidates}user = {user}
# {mark["time"]}When the event happened: ISO 8601 or Unix time. Without it, `serve` uses the time of arrival.
time = {time}
# time_format = "%d/%m/%Y %H:%M"
# timezone = "Europe/London"
{encoding_line}

[budget]
# All releases of one period, together, are (epsilon, delta)-private for each user.
epsilon = 4
delta = 1e-6
period = "365d"
# start = 2025-01-01T00:00:00Z   # default: --from of the first run, or when `serve` first starts
# renew = true                   # a fresh budget each period

[metrics.daily]
window = "1d"
stats = {'["count", "mean"]' if "value" in guessed else '["count"]'}
# No bounds are stated, so how much one user may count is chosen privately as the stream goes.

{by_off}by = [{by}]
# A key is shown once it has enough users, and from then on in every window.
{by_off}discover = true
{by_off}remember = true
# If the keys are public knowledge, list them in place of those two lines. Small keys are then shown too.
# keys.{key} = ["a", "b"]

{value_off}value = {value}
# {"" if value_off else "FILL IN: "}[low, high]. Values are clamped to it. Do not look at the data: too wide is fine.
{value_off}range = []
""".lstrip()
