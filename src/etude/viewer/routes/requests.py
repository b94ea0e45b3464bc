"""What every section reads off a request: a page of a list, a form, and a thing that must exist."""

from dataclasses import dataclass
from typing import Annotated, TypeVar
from urllib.parse import parse_qsl

from fastapi import Depends, Query
from starlette.exceptions import HTTPException
from starlette.requests import Request

PageNumber = Annotated[int, Query(alias="page", ge=1, le=10**9)]
T = TypeVar("T")

ROWS = 100
CONVERSATIONS = 20

_MOST_FIELDS = 1000


@dataclass(frozen=True, slots=True)
class Page:
    number: int
    size: int

    @property
    def offset(self) -> int:
        return (self.number - 1) * self.size

    @property
    def span(self) -> slice:
        return slice(self.offset, self.offset + self.size)


async def _form(request: Request) -> dict[str, str]:
    try:
        return dict(parse_qsl((await request.body()).decode(), max_num_fields=_MOST_FIELDS))
    except ValueError:
        raise not_a_form() from None


Form = Annotated[dict[str, str], Depends(_form)]


def not_a_form() -> HTTPException:
    return HTTPException(400, "the body is not one of this viewer's forms")


def found(thing: T | None, what: str) -> T:
    if thing is None:
        raise HTTPException(404, f"this project has no such {what}")
    return thing
