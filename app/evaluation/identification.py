"""Open-set identification metrics. A probe is mated if its person is enrolled, and is otherwise an impostor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from facespace.app.evaluation.statistics import Statistic
from facespace.app.evaluation.templates import ImageIndices, TemplatesByImage
from facespace.app.limits import DEFAULT_IDENTIFY_FALSE_MATCH_RATE
from facespace.core.match.index import TemplateIndex
from facespace.core.match.matcher import Matcher

_MAX_ENROLMENT_IMAGES = 3


@dataclass(frozen=True)
class IdentificationMetrics:
    """The outcome rates of a set of probes."""

    identification_rate: Statistic  # Mated probes that are identified as their person.
    misidentification_rate: Statistic  # Mated probes that are identified as another person.
    false_match_rate: Statistic  # Impostors that are identified as anyone.

    @classmethod
    def from_predictions[Person](cls, predictions: Sequence[tuple[Person | None, Person | None]]) -> Self:
        """Score the (expected, predicted) person of each probe. None is an impostor, or an unidentified probe."""
        mated = [(expected, predicted) for expected, predicted in predictions if expected is not None]
        return cls(
            Statistic.from_mean(predicted == expected for expected, predicted in mated),
            Statistic.from_mean(predicted not in (None, expected) for expected, predicted in mated),
            Statistic.from_mean(predicted is not None for expected, predicted in predictions if expected is None),
        )

    @classmethod
    def from_galleries(cls, galleries: Sequence[IdentificationMetrics]) -> Self:
        """Return the mean of each rate over `galleries`."""
        return cls(
            Statistic.from_mean(gallery.identification_rate.value for gallery in galleries),
            Statistic.from_mean(gallery.misidentification_rate.value for gallery in galleries),
            Statistic.from_mean(gallery.false_match_rate.value for gallery in galleries),
        )


def split_enrolment_images[Image](images: list[Image]) -> tuple[list[Image], list[Image]]:
    """Split one person's `images` into at most 3 to enrol and the probes. Two or more images leave a probe."""
    enrolment_count = min(_MAX_ENROLMENT_IMAGES, max(1, len(images) - 1))
    return images[:enrolment_count], images[enrolment_count:]


def evaluate_gallery(
    matcher: Matcher, templates: TemplatesByImage, mated: Sequence[ImageIndices], impostors: Sequence[ImageIndices]
) -> IdentificationMetrics:
    """Enrol the `mated` people, and identify their other images and all of the `impostors` at the default rate.

    An image that is not in `templates` is not enrolled, and as a probe it counts as unidentified.
    """
    enrolments = []
    probes: list[tuple[int, int | None]] = [(image_index, None) for person in impostors for image_index in person]
    for person_id, image_indices in enumerate(mated, 1):
        enrolment_indices, probe_indices = split_enrolment_images(image_indices)
        enrolments += [(image_index, person_id) for image_index in enrolment_indices if image_index in templates]
        probes += [(image_index, person_id) for image_index in probe_indices]
    index = TemplateIndex(matcher)
    if enrolments:
        face_ids, person_ids = np.transpose(enrolments)
        index.upsert(face_ids, person_ids, np.array([templates[image_index] for image_index in face_ids]))

    def identify_probe(image_index: int) -> int | None:
        if image_index not in templates:
            return None
        return index.identify(templates[image_index], DEFAULT_IDENTIFY_FALSE_MATCH_RATE).person

    return IdentificationMetrics.from_predictions(
        [(person_id, identify_probe(image_index)) for image_index, person_id in probes]
    )


def evaluate_random_galleries(
    matcher: Matcher,
    templates: TemplatesByImage,
    people: Sequence[ImageIndices],
    *,
    enrolled_count: int,
    gallery_count: int,
) -> list[IdentificationMetrics]:
    """Evaluate `gallery_count` galleries of `enrolled_count` of `people`, with a fixed seed.

    The enrolled people and their enrolled images are random, and all other people are impostors.
    """
    rng = np.random.default_rng(0)
    galleries = []
    for _ in range(gallery_count):
        shuffled = [rng.permutation(people[person_index]).tolist() for person_index in rng.permutation(len(people))]
        galleries.append(evaluate_gallery(matcher, templates, shuffled[:enrolled_count], shuffled[enrolled_count:]))
    return galleries
