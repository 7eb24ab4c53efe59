"""The training order of the matcher: a teacher, the network that is distilled from it, and the thresholds."""

import copy
import dataclasses
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from facespace.core.match.embedding import NetworkEmbedder, resample_for_occlusion_network
from facespace.core.match.network_matcher import NetworkMatcher
from facespace.core.match.occlusion import OcclusionNetwork
from facespace.models.training.checkpoints import Checkpoints
from facespace.models.training.embedding.augment import Augmenter, crop_margins
from facespace.models.training.embedding.conversion import export_network, import_network
from facespace.models.training.embedding.occluders import train_occlusion_network
from facespace.models.training.embedding.people import People
from facespace.models.training.embedding.resnet import STUDENT, TEACHER, Architecture, ResNet
from facespace.models.training.embedding.thresholds import fit_thresholds
from facespace.models.training.embedding.trainer import Schedule, Trainer
from facespace.models.training.loop import Stateful, iter_checkpointed_steps, select_device

MIN_PEOPLE_FROM_SCRATCH = 2000  # with two images or more; fewer leave too few held out to fit the thresholds to

_CPU_SCHEDULE = Schedule(epoch_count=17, batch_size=384, cosface_margin=0.35, degraded_fractions=(0.2, 0.3, 0.3))
_TEACHER_SCHEDULE = Schedule(epoch_count=60, batch_size=1024, cosface_scale=48, cosface_margin=0.4)
_STUDENT_SCHEDULE = dataclasses.replace(_TEACHER_SCHEDULE, epoch_count=120)
_FINE_TUNING_SCHEDULE = Schedule(epoch_count=10, batch_size=64, learning_rate=5e-4, freeze_normalisation=True)
_RANGE_SAMPLE_SIZE = 512  # faces on which the ranges of activations are measured
_FACE_SAMPLE_SIZE = 20_000  # for the eigenvectors and the occlusion network
_DIMENSIONS = 128
_VARIANCE_EXPONENT = 0.15  # weights the leading eigenvectors more, because the last ones hold more noise


def train_matcher(people: People, checkpoints: Checkpoints, *, step_multiplier: float, seed: int) -> NetworkMatcher:
    """Train a matcher from scratch. `people` needs about MIN_PEOPLE_FROM_SCRATCH identities or more.

    With a GPU, the network is distilled from a larger one. That would take a CPU weeks, so there it has no teacher.
    """
    training_set = people.take(~people.is_held_out)
    torch.manual_seed(seed)

    def train(architecture: Architecture, teacher: ResNet | None, schedule: Schedule, name: str) -> ResNet:
        schedule = _scale_schedule(schedule, step_multiplier)
        return _train_network(ResNet(architecture), teacher, training_set, schedule, checkpoints.get_path(name))

    if _has_gpu():
        network = train(STUDENT, train(TEACHER, None, _TEACHER_SCHEDULE, "teacher.pt"), _STUDENT_SCHEDULE, "student.pt")
    else:
        network = train(STUDENT, None, _CPU_SCHEDULE, "matcher.pt")
    inputs = resample_for_occlusion_network(crop_margins(_sample_stored_patches(training_set, seed))[:, 0].numpy())
    occlusion_network = train_occlusion_network(inputs, step_multiplier, seed, checkpoints.get_path("occlusion.pt"))
    return finish_matcher(network.cpu(), occlusion_network, people, seed)


def finish_matcher(network: ResNet, occlusion_network: OcclusionNetwork, people: People, seed: int) -> NetworkMatcher:
    """Convert the trained `network` for the engine, and fit its eigenvectors and thresholds to `people`."""
    training_set = people.take(~people.is_held_out)
    embedder = _fit_embedder(network, occlusion_network, training_set, seed)
    return NetworkMatcher(embedder, fit_thresholds(embedder, training_set, people.take(people.is_held_out), seed))


def fine_tune_matcher(
    base: NetworkMatcher, people: People, checkpoints: Checkpoints, *, step_multiplier: float, seed: int
) -> NetworkMatcher:
    """Adapt the network of `base` to `people`.

    `base` is also the teacher, which keeps the embeddings close to its own, so its eigenvectors and thresholds remain.
    """
    torch.manual_seed(seed)
    schedule = _scale_schedule(_FINE_TUNING_SCHEDULE, step_multiplier)
    teacher = import_network(base.embedder.network)
    network = _train_network(copy.deepcopy(teacher), teacher, people, schedule, checkpoints.get_path("matcher.pt"))
    engine_network = export_network(network.cpu(), _sample_degraded_patches(people, seed))
    return NetworkMatcher(dataclasses.replace(base.embedder, network=engine_network), base.thresholds)


def _has_gpu() -> bool:
    return select_device().type == "cuda"


def _scale_schedule(schedule: Schedule, step_multiplier: float) -> Schedule:
    return dataclasses.replace(schedule, epoch_count=step_multiplier * schedule.epoch_count)


def _train_network(
    network: ResNet, teacher: ResNet | None, people: People, schedule: Schedule, checkpoint_path: Path
) -> ResNet:
    """Run `schedule` on a GPU if there is one, resuming from `checkpoint_path` if that exists."""
    device = select_device()
    torch.backends.cudnn.benchmark = True
    patches = torch.from_numpy(people.patches[:, None]).to(device)
    identities = torch.from_numpy(people.identities).to(device)
    class_centres = torch.randn(int(identities.max()) + 1, network.architecture.output_count, device=device)
    if teacher:
        embeddings = functional.normalize(_compute_features(teacher.to(device), patches))
        class_centres.zero_().index_add_(0, identities, embeddings)
    trainer = Trainer(network, class_centres, patches, identities, schedule, teacher)
    first_seed = torch.initial_seed()
    objects: list[Stateful] = [trainer, *trainer.peak_rates]
    for step_index in iter_checkpointed_steps(range(trainer.step_count), objects, checkpoint_path, "matcher"):
        torch.manual_seed(first_seed + 1 + step_index)
        trainer.run_step(step_index)
    torch.manual_seed(first_seed + 1 + trainer.step_count)
    return network


def _fit_embedder(network: ResNet, occlusion_network: OcclusionNetwork, people: People, seed: int) -> NetworkEmbedder:
    features = _compute_features(network, _sample_stored_patches(people, seed)).numpy()
    variances, eigenvectors = np.linalg.eigh(np.cov(features.T))
    gains = (variances / variances.mean()).clip(0) ** _VARIANCE_EXPONENT
    eigenvectors = (eigenvectors * gains)[:, : -_DIMENSIONS - 1 : -1]
    engine_network = export_network(network, _sample_degraded_patches(people, seed))
    return NetworkEmbedder(engine_network, features.mean(axis=0), eigenvectors.astype(np.float32), occlusion_network)


def _sample_stored_patches(people: People, seed: int) -> Tensor:
    rows = np.random.default_rng(seed).permutation(len(people.patches))[:_FACE_SAMPLE_SIZE]
    return torch.from_numpy(people.patches[rows, None])


def _sample_degraded_patches(people: People, seed: int) -> Tensor:
    rows = np.random.default_rng(seed).integers(len(people.patches), size=_RANGE_SAMPLE_SIZE)
    augmenter = Augmenter(torch.device("cpu"))
    return augmenter.degrade(augmenter.jitter(torch.from_numpy(people.patches[rows, None])))[0]


@torch.no_grad()
def _compute_features(network: ResNet, stored_patches: Tensor) -> Tensor:
    network.eval()
    return torch.cat([network(crop_margins(batch)) for batch in torch.split(stored_patches, 256)])
