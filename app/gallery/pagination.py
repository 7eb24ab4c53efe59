"""Keyset pagination. A cursor is the URL-safe base64 encoding of the last item's sort key."""

import base64
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from pydantic import BaseModel, Field

from facespace.app.errors import RequestError
from facespace.app.limits import MAX_PAGE_ITEMS

if TYPE_CHECKING:
    from facespace.app.storage.database import Record

ID_UPPER_BOUND = 10**18  # Every id is less than this value.
ID_PATTERN = re.compile(r"[0-9]{1,18}")


class Page[Item](BaseModel):
    items: list[Item]
    next: str | None = Field(description="The `cursor` of the next page, or null on the last page.")


class CountedPage[Item](Page[Item]):
    total: int | None = Field(description="The number of items in all pages. It is null except on the first page.")


class PageQuery(BaseModel):
    limit: int = Field(default=100, ge=1, le=MAX_PAGE_ITEMS)
    cursor: str | None = Field(default=None, max_length=2048, description="The `next` value of the previous page.")

    def decode_cursor(self) -> str:
        """Return the sort key that `cursor` encodes, or an empty string for the first page."""
        try:
            key = base64.b64decode(f"{self.cursor or ''}==", "-_").decode()
        except ValueError:
            key = "\0"
        if "\0" in key:
            raise _make_cursor_error()
        return key

    def decode_numeric_cursor(self, default: int, max_value: int = ID_UPPER_BOUND) -> int:
        """Return the integer in `cursor`, which must not exceed `max_value`, or `default` for the first page."""
        if not self.cursor:
            return default
        key = self.decode_cursor()
        if not ID_PATTERN.fullmatch(key) or int(key) > max_value:
            raise _make_cursor_error()
        return int(key)

    def decode_pair_cursor(self) -> tuple[int, int] | None:
        """Return the two integers in `cursor`, or None for the first page."""
        if not self.cursor:
            return None
        first, _, second = self.decode_cursor().partition(",")
        if not (ID_PATTERN.fullmatch(first) and ID_PATTERN.fullmatch(second)):
            raise _make_cursor_error()
        return int(first), int(second)

    def build_page[PageT: BaseModel](
        self, page_type: type[PageT], rows: Sequence[Record], sort_columns: str, total: int | None = None
    ) -> PageT:
        """Build a page from up to `limit + 1` rows ordered by `sort_columns`, which are comma-separated names.

        An extra row indicates a next page.
        """
        items = rows[: self.limit]
        cursor = None
        if len(rows) > len(items):
            sort_key = ",".join(str(getattr(items[-1], column)) for column in sort_columns.split(","))
            cursor = base64.urlsafe_b64encode(sort_key.encode()).decode().rstrip("=")
        return page_type.model_validate({"items": items, "next": cursor, "total": total}, from_attributes=True)


def iterate_items[Query: PageQuery, Item](fetch_page: Callable[[Query], Page[Item]], query: Query) -> Iterator[Item]:
    """Yield the items of every page that `fetch_page` returns for `query`."""
    cursor = None
    while True:
        page = fetch_page(query.model_copy(update={"limit": MAX_PAGE_ITEMS, "cursor": cursor}))
        yield from page.items
        cursor = page.next
        if not cursor:
            return


def _make_cursor_error() -> RequestError:
    return RequestError("invalid_request", "cursor: expected the unmodified `next` value of the previous page")
