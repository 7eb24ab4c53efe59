"""Runs `facespace evaluate` on a dataset: concurrency, reporting of failed files, and the metrics' public names."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path

from PIL import Image

from facespace.app.cli.errors import serialise_file_error
from facespace.app.cli.files.batch import FailureTracker, map_concurrently
from facespace.app.cli.files.inputs import InputFile
from facespace.app.cli.files.outputs import JsonObject, format_count, print_message
from facespace.app.client.connection import QueryParameters
from facespace.app.evaluation.dataset import DatasetMetrics, ImageResult, evaluate_image
from facespace.app.evaluation.detections import (
    DetectionRecord,
    Transform,
    encode_jpeg,
    generate_rotations,
    generate_rotations_with_zoom,
)
from facespace.app.evaluation.statistics import Statistic
from facespace.app.evaluation.verification import select_pairs
from facespace.app.library.interface import FaceAPI
from facespace.core.errors import FacespaceError
from facespace.core.locate.locator import SearchParameters
from facespace.models.training.labels import Label

type _LabelsByImage = Mapping[Path, list[Label]]


@dataclass(frozen=True)
class _LabelledFace:
    """A detected face whose label has a `person`."""

    person: str
    image_path: Path
    face_index: int  # The index in the faces that `locate` returns.


@dataclass(frozen=True)
class Evaluator:
    """Evaluates `api` with the search options in `query`. Each metric is a record of `measure`, `value` and `of`."""

    api: FaceAPI
    query: QueryParameters
    thread_count: int | None
    failures: FailureTracker
    report_detection_error: Callable[[str], None]  # Called for each image with a false negative or false positive.

    def evaluate_faces(self, labels_by_image: _LabelsByImage, *, rotated: bool) -> Iterator[JsonObject]:
        """Yield the detection and verification metrics. With `rotated`, also evaluate randomly rotated copies."""
        get_min_face = SearchParameters(self.query.get("min_face")).resolve_min_face
        has_dense_labels = any(label.dense_landmarks for labels in labels_by_image.values() for label in labels)
        detector = partial(self._detect_faces, dense_landmarks=has_dense_labels and self._supports_dense_landmarks())

        def evaluate_file(task: tuple[Path, Transform, Transform]) -> tuple[Path, ImageResult]:
            path, rotation, rotation_with_zoom = task
            return path, evaluate_image(
                detector,
                _read_image_bytes(path),
                labels_by_image[path],
                get_min_face=get_min_face,
                rotation=rotation if rotated else None,
                drift_transform=rotation_with_zoom if rotated else None,
            )

        tasks = list(zip(labels_by_image, generate_rotations(), generate_rotations_with_zoom(), strict=False))
        results = dict(self._run_tasks(evaluate_file, tasks, lambda task: task[0]))
        labelled_faces = []
        for path, result in results.items():
            if missed_count := sum(match.face is None for match in result.matches):
                self.report_detection_error(f"{path}: {format_count(missed_count, 'face')} missed")
            labelled_faces += [
                _LabelledFace(label.person, path, result.faces.index(face))
                for label, face in result.matches
                if face and label.person
            ]
        metrics = DatasetMetrics.from_results(list(results.values()))
        yield from _make_records(_index_metrics_by_name(metrics, sum(map(len, labels_by_image.values()))))
        yield from self._compute_verification_metrics(labelled_faces)

    def evaluate_backgrounds(self, labels_by_image: _LabelsByImage) -> Iterator[JsonObject]:
        """Yield the mean number of false positives per image, for images that contain no faces."""

        def count_detections(path: Path) -> tuple[Path, int]:
            return path, len(self._detect_faces(_read_image_bytes(path)))

        detection_counts = self._run_tasks(count_detections, list(labels_by_image), lambda path: path)
        for path, count in detection_counts:
            if count:
                self.report_detection_error(f"{path}: {format_count(count, 'false positive')}")
        mean_count = Statistic.from_mean(count for _, count in detection_counts)
        yield from _make_records({"false faces a photo": mean_count})

    def _compute_verification_metrics(self, faces: list[_LabelledFace]) -> Iterator[JsonObject]:
        sorted_faces = sorted(faces, key=lambda face: face.person)
        person_groups = [list(group) for _, group in groupby(sorted_faces, lambda face: face.person)]
        genuine_pairs, impostor_pairs = select_pairs(person_groups)

        def verify_pair(pair: tuple[_LabelledFace, _LabelledFace]) -> bool:
            first, second = pair
            face_indices = {"face": first.face_index, "other_face": second.face_index}
            return self.api.verify(
                _read_image_bytes(first.image_path), _read_image_bytes(second.image_path), **self.query, **face_indices
            ).same_person

        def describe_pair(pair: tuple[_LabelledFace, _LabelledFace]) -> str:
            return f"{pair[0].image_path} with {pair[1].image_path}"

        pairs_by_metric = {"pairs of one person matched": genuine_pairs, "pairs of strangers matched": impostor_pairs}
        try:
            for name, pairs in pairs_by_metric.items():
                match_results = self._run_tasks(verify_pair, pairs, describe_pair, "pair")
                yield from _make_records({name: Statistic.from_mean(match_results)})
        except FacespaceError as error:
            if error.code != "model_cannot_match":
                raise
            print_message("the model has no matcher, so the `person` column is not evaluated")

    def _detect_faces(self, content: bytes, *, dense_landmarks: bool = False) -> list[DetectionRecord]:
        query = {**self.query, "dense_landmarks": True} if dense_landmarks else self.query
        return [face.to_dict() for face in self.api.locate(content, **query)]

    def _supports_dense_landmarks(self) -> bool:
        """Probe with a blank image, because `describe` covers only a service's active model."""
        try:
            self._detect_faces(encode_jpeg(Image.new("L", (32, 32))), dense_landmarks=True)
        except FacespaceError as error:
            if error.code != "no_landmarks":
                raise
            print_message("the model has no landmark networks, so the 98 points are not evaluated")
            return False
        return True

    def _run_tasks[Task, Result](
        self,
        function: Callable[[Task], Result],
        tasks: Sequence[Task],
        describe_task: Callable[[Task], object],
        unit: str = "image",
    ) -> list[Result]:
        """Return `function(task)` for each of `tasks`. A task that raises a file error is reported and omitted."""

        def try_task(task: Task) -> list[Result] | str:
            try:
                return [function(task)]
            except FacespaceError as error:
                return serialise_file_error(error)["detail"]

        results = []
        with closing(map_concurrently(try_task, tasks, self.thread_count, unit)) as outcomes:
            for task, outcome in zip(tasks, outcomes, strict=True):
                if isinstance(outcome, str):
                    self.failures.report_failure(describe_task(task), outcome)
                else:
                    results += outcome
        return results


def _index_metrics_by_name(metrics: DatasetMetrics, label_count: int) -> dict[str, Statistic]:
    """Return `metrics` by their names in the command's output. The dataset has `label_count` labels in all."""
    statistics = {}
    if metrics.undersized_label_count:
        statistics["left out as under --min-face"] = Statistic(metrics.undersized_label_count, label_count)
    for prefix, eye_metrics in (("eyes", metrics.eyes), ("turned eyes", metrics.rotated_eyes)):
        statistics[f"{prefix} found"] = eye_metrics.recall
        statistics[f"{prefix} precise"] = eye_metrics.precise_rate
        statistics[f"{prefix}' angle error, degrees"] = eye_metrics.roll_error_deg
    for prefix, landmark_metrics in (("", metrics.landmarks), ("turned ", metrics.rotated_landmarks)):
        statistics[f"{prefix}98 points found"] = landmark_metrics.recall
        statistics[f"{prefix}98 points' error, %"] = landmark_metrics.dense_error
        statistics[f"{prefix}mouth corners' error, %"] = landmark_metrics.corner_error
        statistics[f"{prefix}closed eyes flagged"] = landmark_metrics.closed_eyes_flagged
        statistics[f"{prefix}open eyes flagged"] = landmark_metrics.open_eyes_flagged
    return statistics | {
        "boxes found": metrics.box_recall,
        "portraits found": metrics.portrait_recall,
        **{f"found in group {group}": recall for group, recall in metrics.recall_by_group.items()},
        "yaw error, degrees": metrics.yaw_error_deg,
        "drift, degrees": metrics.drift.roll_deg,
        "drift, % of scale": metrics.drift.scale_percent,
    }


def _make_records(statistics: Mapping[str, Statistic]) -> Iterator[JsonObject]:
    """Yield a record for each of the named `statistics` that has samples."""
    for name, statistic in statistics.items():
        if statistic.sample_count:
            yield {"measure": name, "value": round(statistic.value, 4), "of": statistic.sample_count}


def _read_image_bytes(path: Path) -> bytes:
    return InputFile(str(path.absolute()), 0).read_bytes()
