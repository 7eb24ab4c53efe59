"""Verification metrics. A genuine pair shows one person, and an impostor pair shows two."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Self

import numpy as np

from facespace.app.evaluation.statistics import Statistic
from facespace.app.evaluation.templates import ImageIndices, TemplatesByImage
from facespace.app.limits import DEFAULT_VERIFY_FALSE_MATCH_RATE
from facespace.core.arrays import Float64Array
from facespace.core.match.matcher import Matcher, Templates, compute_similarities


@dataclass(frozen=True)
class PairScores:
    """The similarities of genuine and impostor pairs, for metrics that do not depend on the matcher's threshold."""

    genuine: Float64Array
    impostor: Float64Array

    @classmethod
    def from_templates(cls, templates: TemplatesByImage, people: Sequence[ImageIndices]) -> Self:
        """Score every pair of `templates`."""
        person_by_image = {image_index: person for person, images in enumerate(people) for image_index in images}
        person_ids = np.array([person_by_image[image_index] for image_index in templates])
        rows = np.array(list(templates.values()))
        first, second = np.triu_indices(len(rows), 1)
        similarities = compute_similarities(rows, rows)[first, second]
        is_genuine = person_ids[first] == person_ids[second]
        return cls(similarities[is_genuine], similarities[~is_genuine])

    def compute_balanced_accuracy(self) -> float:
        """Return the mean of the true match and true non-match rates, at the threshold that maximises it."""
        thresholds = np.sort(self.genuine)
        true_match_rates = 1 - np.searchsorted(thresholds, thresholds) / len(thresholds)
        true_non_match_rates = np.searchsorted(np.sort(self.impostor), thresholds) / len(self.impostor)
        return float(np.max(true_match_rates + true_non_match_rates) / 2)

    def compute_true_match_rate(self, false_match_rate: float) -> Statistic:
        """Return the fraction of genuine pairs above the lowest threshold that keeps to `false_match_rate`."""
        threshold = np.quantile(self.impostor, 1 - false_match_rate, method="inverted_cdf")
        return Statistic.from_mean(self.genuine > threshold)


def select_pairs[Item](people: list[list[Item]]) -> tuple[list[tuple[Item, Item]], list[tuple[Item, Item]]]:
    """Return the genuine and the impostor pairs to test, about one of each per item. `people` has a list per person.

    Each item is paired with the next item of the same person, and with one item of the next person.
    """
    genuine_pairs = [pair for items in people for pair in pairwise(items)]
    # Wrap around to the first person, except with two people, where that would compare them twice.
    adjacent_people = pairwise(people + people[:1] if len(people) > 2 else people)
    impostor_pairs = [
        (item, next_items[index % len(next_items)])
        for items, next_items in adjacent_people
        for index, item in enumerate(items)
    ]
    return genuine_pairs, impostor_pairs


def is_match(matcher: Matcher, template: Templates, other_template: Templates) -> bool:
    """Return whether `verify` accepts the two templates (template_length) at its default false match rate."""
    pair = np.array([template, other_template])
    threshold = matcher.compute_threshold(DEFAULT_VERIFY_FALSE_MATCH_RATE, pair)
    return bool(compute_similarities(pair, pair)[0, 1] >= threshold)


def compute_match_rate(matcher: Matcher, templates: Iterable[Templates]) -> float:
    """Return the fraction of all pairs of `templates` for which `is_match` is true."""
    return Statistic.from_mean(is_match(matcher, *pair) for pair in combinations(templates, 2)).value
