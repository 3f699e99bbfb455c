"""The care setting, programme and date that a table's header, titles or file name state."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime

from claimsift.schema.reference_kinds import CareSetting

_SETTING_PATTERNS = {
    CareSetting.PRACTITIONER: r"ccipra|practitioner|physician",
    CareSetting.HOSPITAL: r"ccioph|hospital|outpatient|facility",
    CareSetting.DME: r"(?<![a-z])dme|durable",
}
_PROGRAMME_PATTERNS = {
    "Medicare": r"medicare|(?<![a-z])mcr(?![a-z])|cci(pra|oph)",
    "Medicaid": r"medicaid|(?<![a-z])mcd(?![a-z])",
}
# A date's parts are joined with spaces before it is parsed with one of the formats.
_DATE_FORMATS = {
    r"(20\d\d)[-_]?(\d\d)[-_]?(\d\d)": ["%Y %m %d"],
    r"(\d\d?)[-_/.](\d\d?)[-_/.](20\d\d)": ["%m %d %Y"],
    r"(\d\d)(\d\d)(20\d\d)": ["%m %d %Y"],
    r"([a-z]{3,9})\.? (\d\d?),? (20\d\d)": ["%B %d %Y", "%b %d %Y"],
}
# NCCI version 32.0 took effect in January 2026, 32.1 in April, and so on.
_NCCI_VERSION_EPOCH = 1994


def find_setting(texts: Iterable[str]) -> CareSetting:
    """Return the setting of the first of `texts` that names exactly one."""
    for text in texts:
        settings = [s for s, pattern in _SETTING_PATTERNS.items() if re.search(pattern, text, re.I)]
        if len(settings) == 1:
            return settings[0]
    return CareSetting.ALL


def find_programme(file_name: str) -> str | None:
    """Return "Medicare" or "Medicaid", if `file_name` states exactly one of them."""
    names = [n for n, pattern in _PROGRAMME_PATTERNS.items() if re.search(pattern, file_name, re.I)]
    return names[0] if len(names) == 1 else None


def find_effective_date(titles: Iterable[str], file_names: Iterable[str]) -> date | None:
    """Return the date after "effective" in a title, or else a date or quarter in a file name."""
    phrases = re.findall(r"effective\b.{0,30}", " ".join(" ".join(titles).split()), re.I)
    return next(filter(None, map(_find_date, [*phrases, *file_names])), None)


def _find_date(text: str) -> date | None:
    for pattern, date_formats in _DATE_FORMATS.items():
        for parts in re.findall(rf"(?<!\d){pattern}(?!\d)", text, re.I):
            for date_format in date_formats:
                with suppress(ValueError):
                    return datetime.strptime(" ".join(parts), date_format).date()
    if match := re.search(r"(?<!\d)(20\d\d)[-_ ]?q([1-4])", text, re.I):
        return date(int(match[1]), 3 * int(match[2]) - 2, 1)
    if match := re.search(r"q([1-4])[-_ ]?(20\d\d)(?!\d)", text, re.I):
        return date(int(match[2]), 3 * int(match[1]) - 2, 1)
    if match := re.search(r"cci[a-z]{3}-v(\d\d)([0-3])r", text, re.I):
        return date(_NCCI_VERSION_EPOCH + int(match[1]), 3 * int(match[2]) + 1, 1)
    return None
