"""Which anchor answers for which object, and the loss that follows."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_iou, generalized_box_iou_loss, sigmoid_focal_loss

from oss_perception.training.network import Features, Network

_FOCAL_ALPHA, _FOCAL_GAMMA = 0.25, 1.5
_BOX_WEIGHT, _SIGMA_WEIGHT, _IOU_WEIGHT = 1.5, 0.2, 0.5
_ANCHORS_PER_OBJECT = (2, 10)
_REACH_IN_STRIDES = 2.5
_OUT_OF_REACH = 1e6
# Uncertainty is learned where it will be asked for: on the anchors that could become detections.
_LIKELY_SCORE, _LIKELY_ANCHORS, _NEAR_IOU = 0.15, 300, 0.35


class Targets(NamedTuple):
    """One image's labels, in input pixels."""

    xyxy: Tensor
    class_id: Tensor
    ignore_xyxy: Tensor


def assign(scores: Tensor, xyxy: Tensor, anchors: Tensor, targets: Targets) -> Tensor:
    """For each anchor, the index of its object or -1.

    Each object takes the nearby anchors that already predict it best, and more of them the better
    they do. A fixed IoU with the anchors would leave most distant objects with none.
    """
    if not len(targets.xyxy):
        return torch.full((len(anchors),), -1, device=anchors.device)
    centres = (targets.xyxy[:, :2] + targets.xyxy[:, 2:]) / 2
    distance = torch.cdist(centres, anchors[:, :2]) / anchors[:, 2]
    near = distance < _REACH_IN_STRIDES
    overlap = box_iou(targets.xyxy, xyxy) * near
    cost = 0.5 * distance**2 - 3 * (overlap + 1e-3).log() - scores.T[targets.class_id].log()
    cost = cost.masked_fill(~near, _OUT_OF_REACH)
    fewest, most = _ANCHORS_PER_OBJECT
    quota = overlap.topk(most).values.sum(1).round().clamp(min=fewest).long()
    dearest = cost.topk(most, largest=False).values.gather(1, quota[:, None] - 1)
    best_cost, owner = cost.masked_fill(cost > dearest, _OUT_OF_REACH).min(0)
    return torch.where(best_cost < _OUT_OF_REACH, owner, -1)


def _inside_any(anchors: Tensor, regions: Tensor) -> Tensor:
    centres = anchors[:, None, :2]
    return ((centres >= regions[:, :2]) & (centres <= regions[:, 2:])).all(2).any(1)


def attenuated_loss(error: Tensor, sigma: Tensor) -> Tensor:
    """Loss attenuation: the Gaussian negative log-likelihood, up to a constant.

    The error is detached. Otherwise a large sigma would starve the hard boxes of gradient.
    """
    return 0.5 * (error.detach() / sigma) ** 2 + sigma.log()


def _nearest_of_class(xyxy: Tensor, class_id: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
    """Each box's best IoU with an object of its own class, and that object's box."""
    if not len(targets.xyxy):
        return xyxy.new_zeros(len(xyxy)), xyxy
    same_class = class_id[:, None] == targets.class_id
    overlap, nearest = (box_iou(xyxy, targets.xyxy) * same_class).max(1)
    return overlap, targets.xyxy[nearest]


def detection_loss(network: Network, features: Features, batch: Sequence[Targets]) -> Tensor:
    logits = network.classify(features.for_class)
    xyxy = network.boxes(features.for_box, features.anchors)
    wanted = torch.zeros_like(logits)
    counted, positive, likely = torch.zeros((3, *logits.shape[:2]), device=logits.device).bool()
    true_xyxy, nearest_xyxy = torch.zeros_like(xyxy), torch.zeros_like(xyxy)
    true_iou = torch.zeros_like(logits[..., 0])
    with torch.no_grad():
        for image, targets in enumerate(batch):
            scores = logits[image].sigmoid().clamp(min=1e-6)
            owner = assign(scores, xyxy[image], features.anchors, targets)
            positive[image] = owned = owner >= 0
            counted[image] = owned | ~_inside_any(features.anchors, targets.ignore_xyxy)
            wanted[image, owned, targets.class_id[owner[owned]]] = 1
            true_xyxy[image, owned] = targets.xyxy[owner[owned]]
            score, class_id = scores.max(1)
            floor = score.topk(min(_LIKELY_ANCHORS, len(score))).values[-1].clamp(min=_LIKELY_SCORE)
            likely[image] = chosen = (owned | (score > floor)) & counted[image]
            true_iou[image, chosen], nearest_xyxy[image, chosen] = _nearest_of_class(
                xyxy[image, chosen], class_id[chosen], targets
            )

    focal = sigmoid_focal_loss(logits, wanted, _FOCAL_ALPHA, _FOCAL_GAMMA) * counted[..., None]
    box = generalized_box_iou_loss(xyxy[positive], true_xyxy[positive], reduction="sum")
    sigma, iou_logit = network.uncertainty(
        features.for_class[likely], features.for_box[likely], xyxy[likely]
    )
    near = true_iou[likely] > _NEAR_IOU
    attenuated = attenuated_loss((xyxy - nearest_xyxy)[likely][near], sigma[near])
    iou = functional.binary_cross_entropy_with_logits(iou_logit, true_iou[likely], reduction="none")
    total: Tensor = (
        (2 * focal.sum() + _BOX_WEIGHT * box) / positive.sum().clamp(min=len(batch))
        + _SIGMA_WEIGHT * attenuated.sum() / max(attenuated.numel(), 1)
        + _IOU_WEIGHT * iou.sum() / max(len(iou), 1)
    )
    return total
