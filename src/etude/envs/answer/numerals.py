"""The numbers in a text, in digits or in English words, with their units. Arithmetic is exact."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import regex

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORTH = dict(zip(f"{_SMALL} {_TENS}".split(), [*range(20), *range(20, 100, 10)], strict=True))
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_PARTS = {"half": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "eighth": 8, "tenth": 10}

# By what they measure: each unit's size, and its names apart from a plural's s.
_UNITS = {
    "length": {
        "0.001": "mm millimeter millimetre",
        "0.01": "cm centimeter centimetre",
        "1": "m meter metre",
        "1000": "km kilometer kilometre",
        "0.0254": "inch inches",
        "0.3048": "ft foot feet",
        "0.9144": "yd yard",
        "1609.344": "mi mile",
    },
    "mass": {
        "0.001": "mg milligram",
        "1": "g gram",
        "1000": "kg kilo kilogram",
        "1000000": "tonne",
        "28.349523125": "oz ounce",
        "453.59237": "lb pound \u00a3 gbp",  # one word for a weight and a currency, which no answer mixes up
    },
    "time": {"1": "sec second", "60": "min minute", "3600": "h hr hour", "86400": "day", "604800": "week"},
    "calendar time": {"1": "month", "12": "yr year"},
    "volume": {"0.001": "ml milliliter millilitre", "1": "l liter litre", "3.785411784": "gal gallon"},
    "dollars": {"1": "$ usd dollar", "0.01": "cent"},
    "euros": {"1": "\u20ac eur euro"},
    "celsius": {"1": "\u00b0c celsius"},
    "fahrenheit": {"1": "\u00b0f fahrenheit"},
}


_GROUPED = r"\d{1,3}(?:(?:,\d\d){0,20}(?:,\d{3})+|(?:(?:\{,\}|,?\\[,!]|['\u2019\p{Zs}])\d{3})+)(?!\d)"
_DECIMAL = rf"(?:(?:{_GROUPED}|\d+)(?:\.\d+)?|(?<!\.)\.\d+)(?:[eE][-+]?\d+)?"
_WORD = "|".join(sorted(_WORTH, key=len, reverse=True))
_SCALE = "|".join(_SCALES)
_NUMBER = regex.compile(
    rf"""
    (?:(?<![A-Za-z\d)%-])(?P<minus>[-\u2212\u2013]|\b(?:minus|negative)[ ]))?  # no dash after a word or a number
    (?:\\?(?P<currency>\p{{Sc}})[ ]?(?P<minus>[-\u2212])?)?
    (?: (?<![A-Za-z\d^]|\^\{{)                                                 # not the 2 of CO2 or m^2
        (?: (?:(?P<whole>\d+)[ ]?)?\\[dt]?frac\s*(?|\{{(?P<top>-?[\d.,]+)\}}|(?P<top>\d))
                                             \s*(?|\{{(?P<bottom>[\d.,]+)\}}|(?P<bottom>\d))
          | (?P<whole>\d+)?(?P<vulgar>[\u00bc-\u00be\u2150-\u215e])
          | (?<![\d,.])(?P<comma>(?:\d{{1,3}}(?:[.\p{{Zs}}]\d{{3}})+|\d+),(?:\d\d?|(?<=\b0,)\d+)
                                |\d{{1,3}}(?:\.\d{{3}}){{2,}})(?![.,]?\d)
          | (?:(?P<whole>\d+)[ ](?=\d+/\d))?(?P<top>{_DECIMAL})(?:[ ]?/[ ]?(?P<bottom>{_DECIMAL}))?
            (?:[ ]?(?:[x*\u00d7]|\\times|\\cdot)[ ]?10\^\{{?(?P<power>[-+]?\d+)\}}?)? )
      | \b(?P<words>(?:{_WORD}|an?(?=[ ](?:{_SCALE}|half|quarter)\b)|half)
                    (?:(?:[ -]|(?<={_SCALE})[ ]and[ ])(?:{_WORD}|{_SCALE})\b){{0,20}})\b
        (?:[ -](?P<part>{"|".join(_PARTS)})s?\b|(?P<half>[ ]and[ ]a[ ]half\b))? )
    (?:[ ]?(?P<percent>\\?%|per[ ]?cent\b)|[ ](?P<scale>{_SCALE})\b|(?P<thousands>(?-i:k))\b)?
    """,
    regex.VERBOSE | regex.IGNORECASE,
)
_UNIT = re.compile(r"(?: degrees )?[ -]?([\u20ac\u00a3](?!\d)|\u00b0?[^\W\d_]++)(?![/^\u00b2\u00b3]| per\b)")
_HUGE_EXPONENT = re.compile(r"(?:[eE]|\^\{?)[-+]?\d{4}")
_PRONOUN = regex.compile(
    r"(?<=\b(?:this|that|the|no|each|any|every|which|some)[ ])one|one[ ](?:of|more|another|way|can|could|would)\b"
    r"|half[ ](?:of|the|as|an?)\b",
    regex.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Unit:
    measures: str
    size: Fraction


UNITS = {
    name + plural: Unit(measures, Fraction(size))
    for measures, sizes in _UNITS.items()
    for size, names in sizes.items()
    for name in names.split()
    for plural in ("", "s")[: 1 + (len(name) > 1)]
}


@dataclass(frozen=True, slots=True)
class Number:
    value: Fraction
    """Without its scale: 6 for `6 million`, and 50 for `50%`."""
    scale: str = ""
    """`%`, or a word such as `million`."""
    unit: Unit | None = None

    @property
    def whole(self) -> Fraction:
        return self.value / 100 if self.scale == "%" else self.value * _SCALES.get(self.scale, 1)


@dataclass(frozen=True, slots=True)
class Numeral:
    start: int
    end: int
    """After its unit, if that is a known one."""
    number: Number
    in_words: bool


def numerals(text: str) -> Iterator[Numeral]:
    text = text.replace("\u00a0", " ").replace("\u202f", " ")
    for hit in _NUMBER.finditer(text):
        if (value := _value(hit)) is None or (hit["words"] and _PRONOUN.match(text, hit.start("words"))):
            continue
        scale = "%" if hit["percent"] else "thousand" if hit["thousands"] else (hit["scale"] or "").lower()
        named = _UNIT.match(text, hit.end())
        unit = UNITS.get(named[1].lower()) if named else None
        number = Number(-value if hit["minus"] else value, scale, unit or UNITS.get(hit["currency"] or ""))
        yield Numeral(hit.start(), (named if named and unit else hit).end(), number, bool(hit["words"]))


def _value(hit: regex.Match[str]) -> Fraction | None:
    """None for one that no arithmetic can hold."""
    if hit["words"]:
        parts = _PARTS.get((hit["part"] or "").lower(), 1)
        return _spelled(hit["words"]) / parts + Fraction(bool(hit["half"]), 2)
    if _HUGE_EXPONENT.search(hit[0]):
        return None
    try:
        if hit["comma"]:
            return Fraction(re.sub(r"[^\d,]", "", hit["comma"]).replace(",", "."))
        top, bottom = hit["top"], hit["bottom"]
        if hit["vulgar"]:
            top, bottom = unicodedata.normalize("NFKC", hit["vulgar"]).split("\u2044")
        value = _decimal(top) / _decimal(bottom) if bottom else _decimal(top)
        if hit["whole"]:
            value += int(hit["whole"])
        return value * Fraction(10) ** int(hit["power"]) if hit["power"] else value
    except (ZeroDivisionError, ValueError):  # Python refuses integers of thousands of digits
        return None


def _decimal(digits: str) -> Fraction:
    return Fraction(int(digits)) if digits.isdigit() else Fraction(re.sub(r"[^\d.eE+-]", "", digits))


def _spelled(words: str) -> Fraction:
    total = current = Fraction(0)
    for word in re.split("[ -]", words.lower()):
        if word in ("dozen", "hundred"):
            current *= _SCALES[word]
        elif word in _SCALES:
            total, current = total + current * _SCALES[word], Fraction(0)
        else:
            current += {"a": 1, "an": 1, "and": 0, "half": Fraction(1, 2), **_WORTH}[word]
    return total + current
