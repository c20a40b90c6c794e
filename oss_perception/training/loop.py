"""The optimisation loop and its checkpoints."""

import logging
import math
import os
import time
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch.utils.data import DataLoader

from oss_perception.errors import PerceptionError
from oss_perception.files import require_version, staged_file
from oss_perception.training.batches import Batches
from oss_perception.training.losses import Targets, detection_loss
from oss_perception.training.network import Network

_log = logging.getLogger(__name__)

_CHECKPOINT_VERSION = "1"
_CHECKPOINT_SECONDS = 60
_WARM_UP, _COOL_DOWN, _FINAL_RATE = 0.03, 0.6, 0.02
_BACKBONE_RATE, _WEIGHT_DECAY, _MAX_GRADIENT_NORM = 0.4, 0.05, 10.0


class Checkpoint:
    """Weights, optimiser state and step, tied to one recipe so that no other run resumes them."""

    def __init__(self, path: Path, recipe: str) -> None:
        self.path, self._recipe = path, recipe

    def save(self, network: Network, optimiser: torch.optim.Optimizer, step: int) -> None:
        tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": value for name, value in state.items()}
        about = {"format_version": _CHECKPOINT_VERSION, "recipe": self._recipe, "step": str(step)}
        with staged_file(self.path) as staged:
            save_file({name: value.contiguous() for name, value in tensors.items()}, staged, about)

    def restore(self, network: Network, optimiser: torch.optim.Optimizer) -> int:
        """Load the checkpoint if there is one, and return how many steps it has done."""
        if not self.path.exists():
            return 0
        parts: dict[str, dict[str, torch.Tensor]] = {}
        try:
            with safe_open(self.path, "pt") as file:
                about = file.metadata() or {}
                for key in file.keys():  # noqa: SIM118 (not a mapping)
                    owner, name = key.split("/")
                    parts.setdefault(owner, {})[name] = file.get_tensor(key)
        except (SafetensorError, ValueError) as error:
            raise PerceptionError(f"{self.path}: damaged; remove it to start again") from error
        require_version(self.path, about.get("format_version"), _CHECKPOINT_VERSION)
        if about["recipe"] != self._recipe:
            raise PerceptionError(
                f"{self.path}: left by a run with other data or options; "
                "repeat that command to resume it, or remove the file to start again"
            )
        network.load_state_dict(parts.pop("network"))
        state = {int(index): values for index, values in parts.items()}
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        # The fused step reads its moments in the memory order of their parameter.
        for parameter, moments in optimiser.state.items():
            for name in ("exp_avg", "exp_avg_sq"):
                moments[name] = torch.empty_like(parameter).copy_(moments[name])
        return int(about["step"])


def _rate_factor(progress: float) -> float:
    """Warm up, hold, then fall in a straight line."""
    return max(min(progress / _WARM_UP, 1.0, (1 - progress) / _COOL_DOWN), _FINAL_RATE)


def _optimiser(network: Network, rate: float) -> torch.optim.Optimizer:
    groups: dict[tuple[bool, bool], list[torch.nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            groups.setdefault(("backbone" in name, parameter.ndim > 1), []).append(parameter)
    return torch.optim.AdamW(
        [
            {
                "params": parameters,
                "peak_rate": rate * (_BACKBONE_RATE if in_backbone else 1),
                "weight_decay": _WEIGHT_DECAY * is_matrix,
            }
            for (in_backbone, is_matrix), parameters in groups.items()
        ],
        betas=(0.9, 0.99),
        fused=True,
    )


def _has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


class Learner:
    """Takes steps on the GPU if there is one, and in bfloat16 where that is fast."""

    def __init__(self, network: Network, rate: float) -> None:
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        network.to(self.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d) and not module.weight.requires_grad:
                module.eval()
        self._network, self.optimiser = network, _optimiser(network, rate)
        self.reduced = _has_fast_bfloat16(self.device)

    def step(self, images: torch.Tensor, targets: list[Targets], share_done: float) -> float:
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak_rate"] * _rate_factor(share_done)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.reduced):
            features = self._network(images.to(self.device))
        on_device = [Targets(*(part.to(self.device) for part in one)) for one in targets]
        loss = detection_loss(self._network, features, on_device)
        self.optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(self._network.parameters(), _MAX_GRADIENT_NORM)
        self.optimiser.step()
        return loss.item()


def optimise(
    network: Network,
    batches: Batches,
    rate: float,
    checkpoint: Checkpoint,
    report: Callable[[int, float], None],
) -> None:
    """Train in place, from the checkpoint if it exists. `report` gets each step and its loss."""
    learner = Learner(network, rate)
    done, device = checkpoint.restore(network, learner.optimiser), learner.device.type
    _log.info("Training on the %s from step %d of %d", device.upper(), done, len(batches))
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=range(done, len(batches)),
        num_workers=0 if device == "cpu" else min(os.cpu_count() or 1, 12),
    )
    saved_at = time.monotonic()
    for step, (images, targets) in enumerate(loader, done + 1):
        torch.manual_seed(step)
        if not math.isfinite(loss := learner.step(images, targets, step / len(batches))):
            raise PerceptionError(f"training diverged at step {step}; lower the learning rate")
        if step == len(batches) or time.monotonic() - saved_at > _CHECKPOINT_SECONDS:
            checkpoint.save(network, learner.optimiser, step)
            saved_at = time.monotonic()
        report(step, loss)
    network.cpu().eval()
