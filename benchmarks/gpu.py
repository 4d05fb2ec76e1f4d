"""Whole steps of a run at the paper's size, and its captured updates checked against the CPU's.

python -m benchmarks.gpu [--json] [--device cpu] [--width N]      (needs only torch and numpy)
"""

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.stepping import chunk_trainer, explored
from benchmarks.timing import interleaved, processor
from pbrl.agents.base import AgentSetup
from pbrl.agents.fast_sac import FastSac
from pbrl.agents.replay import Replay
from pbrl.agents.sac import Sac
from pbrl.compute.device import prepare
from pbrl.data.transitions import Transitions
from pbrl.envs.actions import ActionSpace
from pbrl.envs.base import Env, Step
from pbrl.envs.suite import SuiteFamily
from pbrl.rewards.base import LearnerSetup
from pbrl.rewards.ensemble import Ensemble
from pbrl.settings import (
    ExploreSettings,
    Precision,
    ReedSettings,
    RewardSettings,
    SacSettings,
    Settings,
)

SIZES = 24, 6  # Walker's observations and actions.
TOLERANCE = 0.02  # Of the distance that the parameters moved; rounding alone stays far below.
REWARD = RewardSettings(width=256, depth=3, standardise=False)
CPU = torch.device("cpu")

AnySac = TypeVar("AnySac", bound=Sac)


class _NoPhysics(Env):
    """It has the walker's sizes and takes no time, so that dm_control is not needed."""

    actions = ActionSpace(-np.ones(SIZES[1]), np.ones(SIZES[1]))
    agent_step_seconds = 0.025

    def reset(self, seed: int) -> np.ndarray:
        self._generator = np.random.default_rng(seed)
        return self._generator.standard_normal(SIZES[0], np.float32)

    def step(self, action: np.ndarray) -> Step:
        return Step(self._generator.standard_normal(SIZES[0], np.float32), 0.0, terminal=False)

    def pose(self) -> np.ndarray:
        return np.zeros(1)

    def input_names(self) -> list[str]:
        return [str(place) for place in range(sum(SIZES))]

    def close(self) -> None:
        """It holds nothing."""


def _rows(count: int) -> Transitions:
    generator, index = np.random.default_rng(0), np.arange(count)
    observation, then = generator.standard_normal((2, count, SIZES[0]), np.float32)
    action = generator.uniform(-1, 1, (count, SIZES[1])).astype(np.float32)
    reward, ends = generator.random(count), np.zeros(count, bool)
    return Transitions(index, index, index, observation, action, then, reward, ends, ends, then)


def _replay(device: torch.device) -> Replay:
    rows = _rows(10_000)
    replay = Replay(*SIZES, len(rows), device, torch.Generator(device).manual_seed(0))
    replay.add(rows, torch.tensor(rows.true_reward))
    return replay


def _sac(kind: type[AnySac], settings: Settings, device: torch.device) -> AnySac:
    torch.manual_seed(0)
    return kind(AgentSetup(*SIZES, False, device, settings))


def _flat(module: nn.Module) -> Tensor:
    weights = (each for name, each in module.named_parameters() if name.endswith("weight"))
    return torch.cat([each.detach().cpu().flatten() for each in weights])


def sac_movement(settings: SacSettings, device: torch.device) -> Tensor:
    """How six updates on fixed batches move the networks."""
    sac = _sac(FastSac, Settings(sac=settings), device)
    before = _flat(sac)
    batches = _sac(FastSac, Settings(sac=settings), CPU).sample_batches(_replay(CPU), 6)
    sac.update_on_batches(batches.to(device))
    return _flat(sac) - before


def _reed(device: torch.device, rows: Transitions) -> tuple[Ensemble, Callable[[], object]]:
    """The paper's reward model, and one epoch of REED over all of `rows`."""
    settings = Settings(reward=REWARD, reed=ReedSettings("simsiam", epochs=1, replay_share=1))
    torch.manual_seed(0)
    model = Ensemble(LearnerSetup(*SIZES, "preference", device, settings))
    return model, lambda: model.before_round(lambda: rows)


def reed_movement(device: torch.device) -> Tensor:
    """How ten steps of REED move the networks."""
    model, epoch = _reed(device, _rows(120))
    before = _flat(model)
    epoch()
    return _flat(model) - before


def difference(found: Tensor, expected: Tensor) -> float:
    """The distance between two movements, as a share of the expected one."""
    return float((found - expected).norm() / expected.norm())


def whole_steps_per_second(settings: Settings, steps: int) -> float:
    """Each acts, predicts the reward, adds to the replay and updates, as with `chunk_steps: 1`."""
    with patch.object(SuiteFamily, "make", lambda *_: _NoPhysics()):
        train = chunk_trainer(explored("walker-walk", settings), steps)
        return round(steps / interleaved({"steps": train}, 3)["steps"], 1)


def _rates(settings: Settings, device: torch.device) -> dict[str, float]:
    """Whole steps a second, and updates alone with the sampling of their batches."""
    prepare(settings)
    on_gpu = device.type == "cuda"
    replay = _replay(device)
    chunks, each, steps = (20, 16, 3000) if on_gpu else (1, 2, 50)
    ours, eager = _sac(FastSac, settings, device), _sac(Sac, settings, device)

    def training(sac: Sac) -> Callable[[], object]:
        def train() -> object:
            for _ in range(chunks):
                sac.update(replay, each)
            return sac.latest_metrics()  # Waits for the GPU.

        return train

    epoch = _reed(device, _rows(steps * settings.reed.batch))[1]
    seconds = interleaved({"ours": training(ours), "eager": training(eager), "reed": epoch}, 3)
    return {
        "steps_per_second": whole_steps_per_second(settings, chunks * each),
        "updates_per_second": round(chunks * each / seconds["ours"], 1),
        "eager_updates_per_second": round(chunks * each / seconds["eager"], 1),
        "speed_up": round(seconds["eager"] / seconds["ours"], 2),
        "reed_steps_per_second": round(steps / seconds["reed"], 1),
    }


def measure(settings: Settings) -> dict[str, Any]:
    """The checks, and the rates at each precision that the device has."""
    device, sac = prepare(settings), settings.sac
    on_gpu = device.type == "cuda"
    results: dict[str, Any] = {"device": torch.cuda.get_device_name() if on_gpu else processor()}
    if on_gpu:
        results["sac_difference"] = difference(sac_movement(sac, device), sac_movement(sac, CPU))
        results["reed_difference"] = difference(reed_movement(device), reed_movement(CPU))
    precisions: tuple[Precision, ...] = ("fp32", "tf32", "bf16") if on_gpu else ("fp32", "bf16")
    return results | {p: _rates(replace(settings, precision=p), device) for p in precisions}


def paper(width: int) -> Settings:
    """What decides the time of a step under the preset `paper`, whose width is 1024."""
    sac = SacSettings(
        width=width, batch=width, layer_norm=False, policy_every=1, target_every=2, lr=5e-4
    )
    return Settings(
        steps=500_000,
        action_repeat=1,
        chunk_steps=1,
        explore=ExploreSettings(random_steps=1000, entropy_steps=0),
        sac=replace(sac, reset_updates=0),
        reward=REWARD,
    )


def main() -> None:
    """Print the figures, and fail if a captured update is wrong."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--width", type=int, default=1024, help="of the networks and the batch")
    asked = parser.parse_args()
    if asked.device == "cuda" and not torch.cuda.is_available():
        sys.exit("torch finds no GPU. `--device cpu` times the same update, without capture.")
    results = measure(replace(paper(asked.width), device=asked.device))
    print(json.dumps(results, indent=None if asked.json else 2))
    if not all(results[key] < TOLERANCE for key in results if key.endswith("_difference")):
        sys.exit(f"a captured update differs from the CPU's by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
