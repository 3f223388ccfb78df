from tests.support import exports


def expected(documents, metric):
    """The rows that the manual describes, with the caveats of each release."""
    caveats = {each["sequence"]: " ".join(each.get("caveats", ())) or None for each in documents}
    return [row | {"caveats": caveats[row["sequence"]]} for row in exports.expected(documents, metric)]
