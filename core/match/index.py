"""An in-memory index of face templates, with nearest-neighbour search over people or faces."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from facespace.core.arrays import Float32Array, IndexArray
from facespace.core.kernels.jit import kernel
from facespace.core.match.matcher import RUNNER_UP_COUNT, SHORTLIST_SIZE, Matcher, Templates, compute_similarities
from facespace.core.match.mixture import MAX_TEMPLATES, Mixture
from facespace.core.match.person_ids import NO_PERSON, UNLABELLED

_SCAN_DIMENSIONS = 128  # leading dimensions of each template that the linear scan reads
_RERANK_COUNT = 8  # people at the top of the shortlist who are rescored with a mixture model


@dataclass(frozen=True)
class Candidate:
    person: int
    similarity: float
    # The centre of the person's mixture component with the highest likelihood for the probe.
    nearest_centre: Float32Array = field(compare=False, repr=False)


@dataclass(frozen=True)
class Identification:
    person: int | None  # None if no candidate reaches `threshold`
    threshold: float
    candidates: list[Candidate]  # by descending similarity


@dataclass(frozen=True)
class _Table:
    """Column arrays with one row per face. Templates are split so that the scan reads contiguous memory."""

    face_ids: IndexArray
    person_ids: IndexArray
    prefixes: Templates
    suffixes: Templates

    def get_templates(self, rows: IndexArray) -> Templates:
        return np.hstack([self.prefixes[rows], self.suffixes[rows]])


class TemplateIndex:
    """The templates of a gallery, searched by a linear scan followed by reranking.

    This is the only mutable object in the engine, because a copy per enrolment would cost more than a search. One
    thread may modify it while others search. A face never changes row, and the row of an erased face is zeroed.
    """

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._prefix_length = min(_SCAN_DIMENSIONS, matcher.template_length - 1)
        self._table = self._allocate_table(0)
        self._row_count = 0

    def upsert(self, face_ids: IndexArray, person_ids: IndexArray, templates: Templates) -> None:
        """Insert or update the faces in `face_ids` (n), which must be unique.

        `templates` is (n, template_length). A face whose entry in `person_ids` is `NO_PERSON` is erased.
        """
        rows = self._find_rows(face_ids)
        is_new = (rows < 0) & (person_ids != NO_PERSON)
        row_count = self._row_count + int(is_new.sum())
        rows[is_new] = np.arange(self._row_count, row_count)
        if row_count > len(self._table.face_ids):
            self._grow_table(2 * row_count)
        has_row = rows >= 0
        rows = rows[has_row]
        face_ids = face_ids[has_row]
        person_ids = person_ids[has_row]
        templates = templates[has_row]
        templates[person_ids == NO_PERSON] = 0
        table = self._table
        table.prefixes[rows] = templates[:, : self._prefix_length]
        table.suffixes[rows] = templates[:, self._prefix_length :]
        table.face_ids[rows] = face_ids
        table.person_ids[rows] = person_ids
        self._row_count = row_count  # assigned last, so that concurrent searches never see an unwritten row

    def identify(self, template: Templates, false_match_rate: float) -> Identification:
        """Return the best candidates for `template`, and the first one's person if it passes at `false_match_rate`."""
        return self._apply_threshold(template, *self._find_candidates(template), false_match_rate)

    def verify(self, template: Templates, person_id: int, false_match_rate: float) -> Identification:
        """Return the result of `identify` in a gallery that contains only `person_id`."""
        row_count = self._row_count  # read before the table, which a concurrent upsert may replace by a larger one
        table = self._table
        candidates = _score_people(table, table.person_ids[:row_count], [person_id], template)
        return self._apply_threshold(template, candidates, 1, false_match_rate)

    def _apply_threshold(
        self, template: Templates, candidates: list[Candidate], person_count: int, false_match_rate: float
    ) -> Identification:
        similarities = [candidate.similarity for candidate in candidates]
        pair = np.array([template, candidates[0].nearest_centre if candidates else template], np.float32)
        threshold = self._matcher.compute_threshold(false_match_rate, pair, similarities[1:], person_count)
        is_match = bool(similarities) and similarities[0] >= threshold
        return Identification(candidates[0].person if is_match else None, threshold, candidates)

    def find_nearest_faces(self, template: Templates, limit: int) -> tuple[IndexArray, Templates]:
        """Return the ids and templates of at most `limit` faces, by descending similarity to `template`.

        Unlabelled faces are included.
        """
        row_count = self._row_count  # read before the table, which a concurrent upsert may replace by a larger one
        table = self._table
        face_ids = np.where(table.person_ids[:row_count] == NO_PERSON, NO_PERSON, table.face_ids[:row_count])
        rows = self._rank_rows(table, face_ids, template, SHORTLIST_SIZE + 3 * limit)[:limit]
        return face_ids[rows], table.get_templates(rows)

    def _rank_rows(self, table: _Table, group_ids: IndexArray, template: Templates, limit: int) -> IndexArray:
        """Shortlist one row from each of at most `limit` groups, and sort the rows by full-template similarity."""
        rows = _scan_templates(table.prefixes, group_ids, template[: self._prefix_length].copy(), limit)
        similarities = compute_similarities(template[None], table.get_templates(rows))[0]
        order: IndexArray = np.argsort(-similarities, kind="stable")
        return rows[order]

    def _find_candidates(self, template: Templates) -> tuple[list[Candidate], int]:
        """Return the best candidate and its runners-up, and the number of people, capped at `SHORTLIST_SIZE`."""
        row_count = self._row_count  # read before the table, which a concurrent upsert may replace by a larger one
        table = self._table
        person_ids = table.person_ids[:row_count]
        shortlist = self._rank_rows(table, person_ids, template, SHORTLIST_SIZE)
        shortlisted_ids = set(person_ids[shortlist[:_RERANK_COUNT]].tolist()) - {NO_PERSON, UNLABELLED}
        candidates = _score_people(table, person_ids, shortlisted_ids, template)
        return candidates[: 1 + RUNNER_UP_COUNT], len(shortlist)

    def _find_rows(self, face_ids: IndexArray) -> IndexArray:
        """Return the row of each of `face_ids`, or -1 for a face that is not in the index."""
        indexed_ids = self._table.face_ids[: self._row_count]
        rows = np.full(len(face_ids), -1)
        if len(face_ids) and face_ids.min() <= indexed_ids.max(initial=-1):
            matching_rows = np.flatnonzero(np.isin(indexed_ids, face_ids))
            order = np.argsort(face_ids)
            rows[order[np.searchsorted(face_ids, indexed_ids[matching_rows], sorter=order)]] = matching_rows
        return rows

    def _grow_table(self, capacity: int) -> None:
        table = self._allocate_table(capacity)
        for name, column in vars(self._table).items():
            getattr(table, name)[: self._row_count] = column[: self._row_count]
        self._table = table

    def _allocate_table(self, capacity: int) -> _Table:
        """Return a zeroed table of `capacity` rows. Rows use no physical memory until they are written."""
        return _Table(
            face_ids=np.zeros(capacity, np.int64),
            person_ids=np.zeros(capacity, np.int64),
            prefixes=np.zeros((capacity, self._prefix_length), np.int8),
            suffixes=np.zeros((capacity, self._matcher.template_length - self._prefix_length), np.int8),
        )


def _score_people(
    table: _Table, row_person_ids: IndexArray, person_ids: Iterable[int], template: Templates
) -> list[Candidate]:
    """Return a candidate for each of `person_ids` that occurs in `row_person_ids`, by descending similarity."""
    candidates = []
    for person_id in person_ids:
        person_rows = np.flatnonzero(row_person_ids == person_id)
        if len(person_rows):
            stride = -(-len(person_rows) // MAX_TEMPLATES)
            mixture = Mixture.fit(table.get_templates(person_rows[::stride]))
            candidates.append(Candidate(person_id, *mixture.match(template)))
    return sorted(candidates, key=lambda candidate: (-candidate.similarity, candidate.person))


def compile_scan_kernel() -> None:
    """Compile the scan kernel, or load it from the kernel cache."""
    _scan_templates(np.zeros((1, 1), np.int8), np.zeros(1, np.int64), np.zeros(1, np.int8), 1)


@kernel
def _scan_templates(templates: Templates, group_ids: IndexArray, probe: Templates, limit: int) -> IndexArray:
    """Return the best row of each of the top `limit` groups, unordered.

    Rows of `templates` are scored by their dot product with `probe`. Rows whose group id is not positive are skipped.
    """
    best_rows = np.full(limit, -1)
    best_scores = np.full(limit, np.iinfo(np.int32).min)
    lowest_slot = 0
    for row in range(len(group_ids)):
        template = templates[row]
        score = np.int32(0)
        for i in range(len(probe)):
            score = np.int32(score + np.int32(template[i]) * np.int32(probe[i]))
        if score > best_scores[lowest_slot] and group_ids[row] > NO_PERSON:
            target_slot = lowest_slot
            for slot in range(limit):
                if best_rows[slot] >= 0 and group_ids[best_rows[slot]] == group_ids[row]:
                    target_slot = slot
            if score > best_scores[target_slot]:
                best_rows[target_slot] = row
                best_scores[target_slot] = score
                lowest_slot = int(best_scores.argmin())
    return best_rows[best_rows >= 0]
