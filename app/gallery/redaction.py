"""The `keep_person` option of `redact`."""

from facespace.app.gallery.identification import GallerySearch
from facespace.app.gallery.redaction_options import KeepPersonOptions
from facespace.app.imaging.decode import SourceImage
from facespace.app.library.options import IdentifyOptions, RedactOptions, SearchOptions


class PersonKeeper:
    """Converts `options.keep_person` to indices for `keep`, which are valid for redaction with `search.model`.

    The constructor reads the database, and raises `unknown_person`. `resolve_options` uses only the engine.
    """

    def __init__(self, search: GallerySearch, options: KeepPersonOptions) -> None:
        self._search = search
        self._options = options
        self._person_ids = {search.get_person_id(person) for person in set(options.keep_person)}
        self._identify_options = IdentifyOptions(
            **options.model_dump(include={*SearchOptions.model_fields, "false_match_rate"}, exclude_none=True)
        )

    def resolve_options(self, image: SourceImage) -> RedactOptions:
        """Return the options with the faces in `image` that `identify` names as a kept person added to `keep`."""
        identifications = self._search.match_faces(image, self._identify_options).identifications
        indices = [index for index, match in enumerate(identifications) if match.person in self._person_ids]
        return self._options.model_copy(update={"keep": [*self._options.keep, *indices]})
