"""What an unquoted YAML scalar means to kubectl, which follows neither YAML 1.1 nor 1.2."""

import math
import re

type Scalar = str | int | float | bool | None


def _cased(value: Scalar, *words: str) -> dict[str, Scalar]:
    return {form: value for word in words for form in (word, word.title(), word.upper())}


_WORDS = {
    **_cased(None, "", "~", "null"),
    **_cased(True, "y", "yes", "on", "true"),
    **_cased(False, "n", "no", "off", "false"),
    **_cased(math.inf, ".inf", "+.inf"),
    **_cased(-math.inf, "-.inf"),
    **dict.fromkeys([".nan", ".NaN", ".NAN"], math.nan),
}
_NUMBER_START = re.compile(r"[-+0-9]|\.[0-9]")
_OCTAL = re.compile(r"[-+]?0[0-7]+")
_INTEGER = re.compile(r"[-+]?(0x[0-9a-f]+|0o[0-7]+|0b[01]+|[1-9][0-9]{0,18})", re.IGNORECASE)
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)(e[-+]?[0-9]+)?", re.IGNORECASE)


def resolve(text: str) -> Scalar:
    """Timestamps, sexagesimals such as 1:30, and numbers that overflow a float stay strings."""
    if text in _WORDS:
        return _WORDS[text]
    if not _NUMBER_START.match(text):
        return text
    number = _number(text.replace("_", ""))
    if number is None:
        return text
    # Whole numbers reach the API server as integers, so `replicas: 2.0` is valid.
    return int(number) if -(2**63) <= number < 2**63 and number % 1 == 0 else float(number)


def _number(digits: str) -> float | None:
    octal = _OCTAL.fullmatch(digits)
    if octal or _INTEGER.fullmatch(digits):
        whole = int(digits, 8 if octal else 0)
        if -(2**63) <= whole < (2**63 if digits[0] == "+" else 2**64):
            return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)):
        return float(digits)
    return None
