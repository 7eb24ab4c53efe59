"""The training loop of the matcher's networks: CosFace on identities, and distillation from a teacher."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from facespace.models.training.embedding.augment import Augmenter
from facespace.models.training.embedding.resnet import ResNet
from facespace.models.training.embedding.sampler import GROUP_SIZE, GroupSampler
from facespace.models.training.muon import Muon, step_optimisers

_WARMUP_STEPS = 60
_DECAY_FRACTION = 0.8  # of the steps, over which the learning rate falls linearly to zero
_WEIGHT_DECAY = 0.03
_ADAM_RATE_RATIO = 0.2  # Adam's learning rate for the normalisation layers, relative to Muon's for the weights
_SHARED_NUISANCE_LOSS_WEIGHT = 50
_RELIT_FRACTION = 0.14  # of a batch, which gets a random lamp besides the lamps of `Augmenter.degrade`
_DISTILLATION_LOSS_WEIGHT = 40
_STUDENT_COSFACE_WEIGHT = 0.25
_BLENDED_FRACTION = 0.4  # of a student's batch; these faces have no identity label


@dataclass(frozen=True)
class Schedule:
    epoch_count: float
    batch_size: int
    learning_rate: float = 0.014
    cosface_scale: float = 32
    cosface_margin: float = 0.3
    # The fraction of a batch that is degraded in each equal part of the run. Clean faces are faster to learn from.
    degraded_fractions: tuple[float, ...] = (1,)
    freeze_normalisation: bool = False  # keeps the batch statistics fixed, for fine-tuning


class Trainer(nn.Module):
    """Trains `network` a step at a time. Its `state_dict` has the network and the class centres.

    `stored_patches` are (n, 1, STORED_PX, STORED_PX) bytes, and `identities` (n,) number their people from 0. Both are
    on the training device. `class_centres` (people, identity features) are the initial CosFace weights.
    """

    def __init__(
        self,
        network: ResNet,
        class_centres: Tensor,
        stored_patches: Tensor,
        identities: Tensor,
        schedule: Schedule,
        teacher: ResNet | None = None,
    ) -> None:
        super().__init__()
        device = stored_patches.device
        self.network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.class_centres = nn.Parameter(functional.normalize(class_centres).to(device))
        self.step_count = math.ceil(schedule.epoch_count * len(identities) / schedule.batch_size)
        self._stored_patches = stored_patches
        self._identities = identities
        self._sampler = GroupSampler(stored_patches)
        self._schedule = schedule
        self._run_teacher = teacher.eval().__call__ if teacher else None  # not a submodule, so it is not saved
        self._augmenter = Augmenter(device)
        muon = Muon((item for item in network.parameters() if item.dim() > 1), weight_decay=_WEIGHT_DECAY)
        adam = torch.optim.Adam((item for item in network.parameters() if item.dim() == 1), fused=True)
        self.peak_rates = {muon: schedule.learning_rate, adam: _ADAM_RATE_RATIO * schedule.learning_rate}

    def run_step(self, step_index: int) -> Tensor:
        """Update the weights from one random batch, and return its loss."""
        schedule = self._schedule
        progress = step_index / self.step_count
        rate_factor = min((step_index + 1) / _WARMUP_STEPS, 1) * min((1 - progress) / _DECAY_FRACTION, 1)
        self.network.train(not schedule.freeze_normalisation)
        margin = schedule.cosface_margin * min(0.2 + progress / 0.4, 1)  # the full margin stalls an untrained network
        loss = self._compute_loss(margin, schedule.degraded_fractions[int(progress * len(schedule.degraded_fractions))])
        self.zero_grad()
        torch.autograd.backward(loss)
        step_optimisers(self.peak_rates, rate_factor)
        # The large early steps move the centres away from their random start within a few epochs.
        self._update_class_centres(0.03 + 0.1 * rate_factor + 0.4 * math.exp(-step_index / 1500))
        return loss.detach()

    @torch.no_grad()
    def _update_class_centres(self, step_size: float) -> None:
        """Take a gradient step, in which a misclassified face adds `step_size` times its embedding to its centre."""
        assert self.class_centres.grad is not None
        learning_rate = step_size * self._schedule.batch_size / self._schedule.cosface_scale
        self.class_centres.copy_(functional.normalize(self.class_centres - learning_rate * self.class_centres.grad))

    def _compute_loss(self, margin: float, degraded_fraction: float) -> Tensor:
        device = self._stored_patches.device
        batch_size = self._schedule.batch_size
        rows = self._sampler.draw_rows(batch_size)
        clean_patches = self._augmenter.jitter(self._stored_patches[rows])
        labelled_count = batch_size
        if self._run_teacher:
            labelled_count -= int(_BLENDED_FRACTION * batch_size)
            clean_patches[labelled_count:] = self._augmenter.blend(clean_patches[labelled_count:])
        patches, occluded_fractions = self._degrade(clean_patches, degraded_fraction)
        autocast = torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda")
        with autocast:
            outputs = self.network(patches)
        embeddings = functional.normalize(outputs)
        loss = _SHARED_NUISANCE_LOSS_WEIGHT * compute_shared_nuisance_loss(embeddings, self._identities[rows])
        visible_fractions = 1 - occluded_fractions
        identity_losses = self._compute_cosface_losses(embeddings[:labelled_count], rows[:labelled_count], margin)
        identity_loss = (visible_fractions[:labelled_count] * identity_losses).mean()
        if not self._run_teacher:
            return loss + identity_loss
        # The teacher sees every second face mirrored, so the student learns the mean of both views.
        clean_patches[::2] = clean_patches[::2].flip(-1)
        with torch.no_grad(), autocast:
            targets = functional.normalize(self._run_teacher(clean_patches))
        distillation_loss = (visible_fractions * (1 - (embeddings * targets).sum(1))).mean()
        return loss + _STUDENT_COSFACE_WEIGHT * identity_loss + _DISTILLATION_LOSS_WEIGHT * distillation_loss

    def _degrade(self, clean_patches: Tensor, fraction: float) -> tuple[Tensor, Tensor]:
        """Return a copy of `clean_patches` with `fraction` of them degraded, and their occluded fractions (n,).

        Each run of GROUP_SIZE consecutive faces shares its degradations.
        """
        groups = clean_patches.view(-1, GROUP_SIZE, *clean_patches.shape[2:]).clone()
        occluded_fractions = groups.new_zeros(len(groups))
        relit_count = math.ceil(_RELIT_FRACTION * len(groups))
        degraded = slice(min(math.ceil(fraction * len(groups)), len(groups) - relit_count))
        groups[degraded], occluded_fractions[degraded] = self._augmenter.degrade(groups[degraded])
        groups[-relit_count:] = self._augmenter.degrade_lighting(groups[-relit_count:])
        return groups.view_as(clean_patches), occluded_fractions.repeat_interleave(GROUP_SIZE)

    def _compute_cosface_losses(self, embeddings: Tensor, rows: Tensor, margin: float) -> Tensor:
        """The large margin cosine loss of Wang and others (2018), for each of the unit `embeddings`."""
        identities = self._identities[rows]
        scale = self._schedule.cosface_scale
        logits = scale * embeddings @ self.class_centres.T
        logits.scatter_add_(1, identities[:, None], logits.new_ones((len(rows), 1)) * (-scale * margin))
        return functional.cross_entropy(logits, identities, reduction="none")


def compute_shared_nuisance_loss(embeddings: Tensor, identities: Tensor) -> Tensor:
    """Return the mean square of the average similarity between different people within each group of a batch.

    CosFace tolerates a component that a pose, a mask or a lamp adds to every embedding, but it makes impostors match.
    """
    groups = torch.unflatten(embeddings, 0, (-1, GROUP_SIZE))
    group_identities = identities.view(-1, GROUP_SIZE, 1)
    is_impostor = group_identities != group_identities.mT
    averages = (groups @ groups.mT * is_impostor).sum((1, 2)) / is_impostor.sum((1, 2)).clamp(min=1)
    return averages.relu().square().mean()
