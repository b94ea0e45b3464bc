"""Cells of a workbook that are read as text, and can be written back as what they were."""

from typing import Self


class TypedText(str):
    """The text of a number, a truth value, a date or a time."""

    value: object

    @classmethod
    def of(cls, text: str, value: object) -> Self:
        typed = cls(text)
        typed.value = value
        return typed
