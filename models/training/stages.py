"""The training order of the locator's stages. Each stage is trained on the false positives of the previous ones."""

import dataclasses
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
from scipy.special import expit
from tqdm import tqdm

from facespace.core.arrays import ComplexArray
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.locate.confidence import list_step_estimators
from facespace.core.locate.estimators import Estimator
from facespace.core.locate.filter_bank import FilterBank
from facespace.core.locate.locator import Locator, SearchParameters
from facespace.core.locate.nms import suppress_overlaps
from facespace.core.sdf.names import Design
from facespace.models.archive import Arrays, StageEntry
from facespace.models.calibration_file import derive_calibration
from facespace.models.locator_file import read_bank, read_estimator
from facespace.models.training.bank import train_bank
from facespace.models.training.calibration import fit_calibration
from facespace.models.training.checkpoints import Checkpoints
from facespace.models.training.dataset import Dataset
from facespace.models.training.eigenspaces import fit_likelihood
from facespace.models.training.estimators import (
    COARSE,
    DETAIL,
    FINE,
    PREFILTER,
    WIDE,
    CascadeStageConfig,
    design_regression_filters,
    mine_negatives,
    train_cascade_stage,
    train_detail_stage,
)
from facespace.models.training.faces import Faces
from facespace.models.training.linearity import check_linearity
from facespace.models.training.negatives import CandidateSearch
from facespace.models.training.parts import Part
from facespace.models.training.poses import impute_poses
from facespace.models.training.validation import report_validation


@dataclass(frozen=True)
class LocatorTraining:
    """One training run of a locator. Each stage has its own random generator, so that a run can resume at any stage."""

    dataset: Dataset
    validation_set: Dataset
    checkpoints: Checkpoints
    step_multiplier: float
    seed: int
    design: Design
    initial: Locator | None  # supplies the initial weights, and the stages that are not in `parts`
    parts: Collection[Part]

    def train_locator(self) -> Locator:
        """Return the trained locator. The likelihood and the calibration are refitted if their inputs change."""
        bank, coarse, fine = self._train_cascade()
        faces = impute_poses(fine, self.dataset.faces)

        def train_prefilter(initial: Estimator | None, checkpoint_path: Path) -> Estimator:
            find_peaks = partial(_find_candidates, bank, ())
            detectable_faces = _downweight_undetectable_faces(fine, faces)
            return self._train_scene_stage(PREFILTER, find_peaks, detectable_faces, initial, checkpoint_path)

        train_wide = partial(self._train_scene_stage, WIDE, partial(_find_candidates, bank, (coarse,)), faces)
        prefilter = self._retain_or_train("prefilter", read_estimator, train_prefilter)
        wide = self._retain_or_train("wide", read_estimator, train_wide)
        detail_rng, design_rng = np.random.default_rng([self.seed, 1]).spawn(2)
        train_detail = partial(train_detail_stage, DETAIL, faces, self.step_multiplier, detail_rng)
        detail = self._retain_or_train("detail", read_estimator, train_detail)
        coarse, fine, detail = (
            design_regression_filters(config, estimator, faces, self.step_multiplier, design_rng)
            if part in self.parts
            else estimator
            for part, config, estimator in (
                ("coarse", COARSE, coarse),
                ("fine", FINE, fine),
                ("detail", DETAIL, detail),
            )
        )
        if self.initial and {"fine", "detail"}.isdisjoint(self.parts):
            likelihood = self.initial.likelihood
        else:
            likelihood = fit_likelihood(fine, detail, faces)
        step_estimators = list_step_estimators(prefilter, coarse, wide, fine)
        calibration = self.initial.calibration if self.initial else derive_calibration(step_estimators)
        locator = Locator(bank, coarse, fine, detail, likelihood, calibration, wide=wide, prefilter=prefilter)
        validation_faces = self.validation_set.faces
        _report_linearity(locator, validation_faces.take(validation_faces.has_landmarks) or validation_faces)
        if not {"bank", "prefilter", "coarse", "wide", "fine", "calibration"}.isdisjoint(self.parts):
            locator = dataclasses.replace(locator, calibration=fit_calibration(locator, self.validation_set))
        report_validation("locator", partial(_locate_poses, locator), self.validation_set)
        return locator

    def _train_cascade(self) -> tuple[FilterBank, Estimator, Estimator]:
        """Return the filter bank, the coarse estimator and the fine estimator."""
        bank_rng, coarse_rng, fine_rng = np.random.default_rng(self.seed).spawn(3)
        dataset = self.dataset
        if self.initial and "fine" not in self.parts and not {"bank", "coarse"}.isdisjoint(self.parts):
            faces = _downweight_undetectable_faces(self.initial.fine, impute_poses(self.initial.fine, dataset.faces))
            dataset = Dataset(faces, dataset.annotated_indices)
        train_filters = partial(train_bank, dataset, self.step_multiplier, bank_rng, design=self.design)
        bank = self._retain_or_train("bank", read_bank, train_filters)
        report_validation("bank", partial(_find_candidates, bank, ()), self.validation_set)

        def train_stage(
            config: CascadeStageConfig,
            previous: tuple[Estimator, ...],
            rng: np.random.Generator,
            initial_estimator: Estimator | None,
            checkpoint_path: Path,
        ) -> Estimator:
            faces = impute_poses(previous[-1], dataset.faces) if previous else dataset.faces
            find_candidates = partial(_find_candidates, bank, previous)
            negatives = mine_negatives(config, find_candidates, Dataset(faces, dataset.annotated_indices), rng)
            return train_cascade_stage(
                config, faces, negatives, self.step_multiplier, rng, initial_estimator, checkpoint_path
            )

        train_coarse = partial(train_stage, COARSE, (), coarse_rng)
        coarse = self._retain_or_train("coarse", read_estimator, train_coarse)
        report_validation("coarse", partial(_find_candidates, bank, (coarse,)), self.validation_set)
        train_fine = partial(train_stage, FINE, (coarse,), fine_rng)
        fine = self._retain_or_train("fine", read_estimator, train_fine)
        report_validation("fine", partial(_find_candidates, bank, (coarse, fine)), self.validation_set)
        return bank, coarse, fine

    def _train_scene_stage(
        self,
        config: CascadeStageConfig,
        find_candidates: CandidateSearch,
        faces: Faces,
        initial: Estimator | None,
        checkpoint_path: Path,
    ) -> Estimator:
        """Favour the faces of fully annotated images, whose surroundings are not cropped, and among them small ones."""
        rng = np.random.default_rng([self.seed, 2])
        annotated_indices = self.dataset.annotated_indices
        negatives = mine_negatives(config, find_candidates, Dataset(faces, annotated_indices), rng)
        size_factors = np.interp(abs(faces.poses[:, 1]), (10, 28), (2, 1))
        faces = faces.scale_weights(np.where(np.isin(faces.image_indices, annotated_indices), size_factors, 0.3))
        return train_cascade_stage(config, faces, negatives, self.step_multiplier, rng, initial, checkpoint_path)

    def _retain_or_train[StageT: (FilterBank, Estimator)](
        self,
        part: Part,
        read_stage: Callable[[Arrays, str, StageEntry], StageT],
        train_stage: Callable[[StageT | None, Path], StageT],
    ) -> StageT:
        """Return the checkpointed result of `train_stage` if `part` is in `parts`, else that field of `initial`."""
        initial_stage = getattr(self.initial, part, None)
        if part not in self.parts:
            return cast(StageT, initial_stage)
        return self.checkpoints.load_or_train(part, read_stage, partial(train_stage, initial_stage))


def _downweight_undetectable_faces(fine: Estimator, faces: Faces) -> Faces:
    """Rarely sample the `faces` that `fine` rejects. They would only make an earlier stage pass more background."""
    scores = fine.estimate(faces.pyramid, faces.poses, image_indices=faces.image_indices).scores
    return faces.scale_weights(expit(scores))


def _find_candidates(
    bank: FilterBank, estimators: Sequence[Estimator], pyramid: Pyramid, min_face: float
) -> ComplexArray:
    """Return the poses of the peaks of `bank` that pass one iteration of each of `estimators`."""
    poses, scores = bank.find_peaks(pyramid, min_face)
    for estimator in estimators:
        estimates = estimator.estimate(pyramid, poses)
        has_passed = estimates.scores > estimator.threshold
        poses = estimates.poses[has_passed]
        scores = estimates.scores[has_passed]
    return poses[suppress_overlaps(poses, scores, -np.inf, np.inf)]


def _report_linearity(locator: Locator, faces: Faces) -> None:
    """Print the linearity of each estimator over twice its `pose_error_std` to standard error."""
    for config, estimator in ((COARSE, locator.coarse), (FINE, locator.fine), (DETAIL, locator.detail)):
        for result in check_linearity(estimator, faces, [2 * std for std in config.pose_error_std]):
            tqdm.write(f"{config.name:17}{result}", sys.stderr)


def _locate_poses(locator: Locator, pyramid: Pyramid, min_face: float) -> ComplexArray:
    faces = locator.locate(pyramid, SearchParameters(min_face))
    return np.array([(face.pose.centre, face.pose.scale_rotation) for face in faces], complex).reshape(-1, 2)
