"""The id of a collection, and the option that selects one."""

from typing import Annotated

from pydantic import Field

CollectionId = Annotated[str, Field(pattern=r"^[a-z0-9_-]{1,64}$")]

COLLECTION_DESCRIPTION = "The collection to use. Default: that of a collection's key, or else `default`."
CollectionOption = Annotated[CollectionId | None, Field(description=COLLECTION_DESCRIPTION)]
