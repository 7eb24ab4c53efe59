"""Detection of an import whose person directories are in fact albums of one person, such as Cy/beach and Cy/office."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import combinations, islice

import numpy as np
from scipy.sparse.csgraph import connected_components

from facespace.app.jobs.zip_names import infer_person_depth, is_image_candidate
from facespace.app.jobs.zip_reader import ZipEntry
from facespace.core.errors import FacespaceError, Option
from facespace.core.match.matcher import Matcher, Templates, compute_similarities

# Higher than the default of `verify`, because a false match only makes the user set `person_depth`.
_FALSE_MATCH_RATE = 0.01
# The sample size, which bounds the time that the check adds to an import.
_MAX_DIRECTORIES = 4
_MAX_IMAGES_PER_DIRECTORY = 10
_MAX_FACES_PER_DIRECTORY = 6


def check_directories_are_people(
    entries: Sequence[ZipEntry], matcher: Matcher, compute_template: Callable[[ZipEntry], Templates | None]
) -> None:
    """Raise if a sample of the faces in `entries` shows that their inferred person directories contain one person.

    `compute_template` returns the template (template_length,) of an entry's face, or None if it cannot be enrolled.
    """
    image_entries = [entry for entry in entries if is_image_candidate(entry.name)]
    entries_by_person = defaultdict[str, list[ZipEntry]](list)
    for entry in image_entries:
        if entry.person:
            entries_by_person[entry.person].append(entry)
    if len(entries_by_person) < 2:
        return
    directory_templates = []
    largest_first = sorted(entries_by_person.values(), key=len, reverse=True)
    for directory_entries in largest_first[:_MAX_DIRECTORIES]:
        # Spread the sample, because consecutive images are often from one burst.
        stride = max(1, len(directory_entries) // _MAX_IMAGES_PER_DIRECTORY)
        candidates = map(compute_template, directory_entries[::stride][:_MAX_IMAGES_PER_DIRECTORY])
        if templates := list(islice((row for row in candidates if row is not None), _MAX_FACES_PER_DIRECTORY)):
            directory_templates.append(np.stack(templates))
    if is_single_person(matcher, directory_templates):
        raise _make_single_person_error(infer_person_depth(entry.name for entry in image_entries))


def is_single_person(matcher: Matcher, directory_templates: Sequence[Templates]) -> bool:
    """Return whether there are several directories, and matches between their mean templates connect all of them.

    `directory_templates` has an array (n, template_length) per directory. Averaging suppresses pose and lighting, so
    the means of one person match far more often than single faces do.
    """
    if len(directory_templates) < 2:
        return False
    means = np.stack([templates.mean(axis=0, dtype=np.float32) for templates in directory_templates])
    similarities = compute_similarities(means, means)
    adjacency = np.zeros(similarities.shape, bool)
    for pair in combinations(range(len(means)), 2):
        adjacency[pair] = similarities[pair] >= matcher.compute_threshold(_FALSE_MATCH_RATE, means[list(pair)])
    return bool(connected_components(adjacency, directed=False)[0] == 1)


def _make_single_person_error(depth: int) -> FacespaceError:
    if depth > 1:
        hint = t"set {Option('person_depth')} to {depth - 1} if their parent directory names that person"
    else:
        hint = t"move them into a directory that names that person, and set {Option('person_depth')} to 1"
    return FacespaceError(
        t"the directories at depth {depth} contain faces of the same person, so nothing was imported; "
        + hint
        + t". To import each directory as a person, set it to {depth}"
    )
