"""Identification of the faces in an image, and nearest-neighbour search over the enrolled faces."""

import dataclasses
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np

from facespace.app.errors import RequestError
from facespace.app.gallery.options import NearestQuery
from facespace.app.gallery.results import Nearest, NearFace
from facespace.app.imaging.decode import SourceImage
from facespace.app.imaging.selection import find_quality_error
from facespace.app.library.operations import (
    add_dense_landmarks,
    build_search,
    describe_faces,
    describe_image,
    require_matcher,
)
from facespace.app.library.options import IdentifyOptions, PairOptions
from facespace.app.library.results import Candidate, IdentifyReply, ImageInfo, LocatedFace, NamedFace, VerifyReply
from facespace.app.library.templates import FaceSelection, extract_templates
from facespace.app.storage import gallery
from facespace.app.storage.database import Record
from facespace.app.storage.scope import Scope
from facespace.app.timing import check_cancelled
from facespace.core.match.index import Identification, TemplateIndex
from facespace.core.match.matcher import Templates, compute_similarities
from facespace.models.model import Model

# A person rarely appears twice in one image, so each match after their best one needs a false match rate that is
# lower by this factor. A mirror image or a collage still passes.
REPEATED_MATCH_RATE_DIVISOR = 1000


@dataclass(frozen=True)
class FaceMatches:
    """The faces in an image and their matches, which refer to people by id. It retains no pixels."""

    image: ImageInfo
    faces: list[LocatedFace]
    identifications: list[Identification]


class GallerySearch:
    """Searches `index`, which is encoded for `active_model`, for probes that `model` encodes.

    `match_faces`, `verify_person` and `compute_probe_template` use only the engine. The other methods read the
    collection that `index` covers, in a transaction from `begin_read`.
    """

    def __init__(
        self,
        begin_read: Callable[[], AbstractContextManager[Scope]],
        model: Model,
        active_model: Model,
        index: TemplateIndex | None,
    ) -> None:
        self._matcher = require_matcher(model)
        if not index or self._matcher.space_name != require_matcher(active_model).space_name:
            detail = (
                "the gallery is encoded for the active model's matching space; omit `model`, or activate that model"
            )
            raise RequestError("other_matching_space", detail)
        self._begin_read = begin_read
        self.model = model
        self._index = index

    def match_faces(self, image: SourceImage, options: IdentifyOptions) -> FaceMatches:
        """Detect the faces in `image`, and match each against the gallery."""
        extracted = extract_templates(self.model, image, build_search(options))
        is_usable = [not find_quality_error(face) for face in extracted.faces]
        identifications = identify_templates(self._index, extracted.templates, is_usable, options.false_match_rate)
        detection = add_dense_landmarks(self.model, extracted.detection, options)
        return FaceMatches(describe_image(detection), describe_faces(detection), identifications)

    def resolve_person_names(self, matches: FaceMatches, *, include_candidates: bool) -> IdentifyReply:
        """Replace the person ids in `matches` with names and metadata. People erased meanwhile are omitted."""
        person_ids = {
            candidate.person
            for identification in matches.identifications
            if include_candidates or identification.person
            for candidate in identification.candidates
        }
        people_by_id = {}
        if person_ids:
            with self._begin_read() as scope:
                people_by_id = gallery.get_people_by_id(scope, list(person_ids))
        faces = [
            _build_named_face(face, identification, people_by_id, include_candidates)
            for face, identification in zip(matches.faces, matches.identifications, strict=True)
        ]
        return IdentifyReply(model=self.model.id, image=matches.image, faces=faces)

    def get_person_id(self, person: str) -> int:
        """Return the id by which the index refers to `person`, or raise `unknown_person`."""
        with self._begin_read() as scope:
            return gallery.get_person_id(scope, person)

    def verify_person(self, image: SourceImage, person_id: int, options: PairOptions) -> VerifyReply:
        """Decide whether the face in `image` that `options` select is that of `person_id`."""
        result = self._index.verify(self.compute_probe_template(image, options), person_id, options.false_match_rate)
        if not result.candidates:  # The person was erased or enrolled during the request.
            raise gallery.make_unknown_person_error()
        return VerifyReply(
            model=self.model.id,
            same_person=result.person is not None,
            similarity=round(result.candidates[0].similarity, 4),
            threshold=round(result.threshold, 4),
        )

    def compute_probe_template(self, image: SourceImage, options: PairOptions) -> Templates:
        """Return the template (template_length) of the face in `image` that `options` select."""
        extracted = extract_templates(self.model, image, build_search(options), FaceSelection(options.face))
        return extracted.templates.reshape(-1)

    def find_nearest_faces(self, template: Templates, options: NearestQuery) -> Nearest:
        """Return the enrolled faces nearest to `template`, with the result that `verify` returns for each pair."""
        face_ids, gallery_templates = self._index.find_nearest_faces(template, options.limit)
        with self._begin_read() as scope:
            rows_by_id = gallery.get_faces_by_id(scope, face_ids.tolist())
        similarities = compute_similarities(template[None], gallery_templates)[0].tolist()
        items = []
        for face_id, gallery_template, similarity in zip(
            face_ids.tolist(), gallery_templates, similarities, strict=True
        ):
            if row := rows_by_id.get(face_id):
                pair = np.stack([template, gallery_template])
                is_match = similarity >= self._matcher.compute_threshold(options.false_match_rate, pair)
                items.append(NearFace(**row._asdict(), similarity=similarity, same_person=is_match))
        return Nearest(model=self.model.id, space=self.model.space_id, items=items)


def identify_templates(
    index: TemplateIndex, probe_templates: Templates, is_usable: list[bool], false_match_rate: float
) -> list[Identification]:
    """Identify the `probe_templates` (n, template_length) of one image. Only those that are `is_usable` get a person.

    If several match one person, all but the most similar are judged at a lower rate than `false_match_rate`.
    """
    identifications = []
    for template, is_usable_face in zip(probe_templates, is_usable, strict=True):
        check_cancelled()
        identification = index.identify(template, false_match_rate)
        identifications.append(identification if is_usable_face else dataclasses.replace(identification, person=None))
    matched_indices = [i for i, identification in enumerate(identifications) if identification.person]
    matched_person_ids = set()
    for i in sorted(matched_indices, key=lambda i: -identifications[i].candidates[0].similarity):
        person_id = identifications[i].person
        if person_id in matched_person_ids:
            check_cancelled()
            identifications[i] = index.identify(probe_templates[i], false_match_rate / REPEATED_MATCH_RATE_DIVISOR)
        matched_person_ids.add(person_id)
    return identifications


def _build_named_face(
    face: LocatedFace, identification: Identification, people_by_id: dict[int, Record], include_candidates: bool
) -> NamedFace:
    candidates = [
        Candidate(person=people_by_id[candidate.person].name, similarity=round(candidate.similarity, 4))
        for candidate in identification.candidates
        if include_candidates and candidate.person in people_by_id
    ]
    person = people_by_id.get(identification.person) if identification.person else None
    return NamedFace(
        **vars(face),
        person=person.name if person else None,
        metadata=person.metadata if person else None,
        similarity=round(identification.candidates[0].similarity, 4) if identification.candidates else None,
        threshold=round(identification.threshold, 4),
        candidates=candidates if include_candidates else None,
    )
