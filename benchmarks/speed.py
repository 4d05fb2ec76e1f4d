"""One whole training step on one core: ours, Stable-Baselines3's, SBX's, and the bare products.

python -m benchmarks.speed [--json]      (`make bench` installs the peers)
"""

from benchmarks import one_core  # isort: skip

import argparse
import json
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import peers
from benchmarks.stepping import chunk_trainer, explored
from benchmarks.timing import interleaved, processor
from orchestrator.spec.reader import read_spec
from pbrl.agents.fast_sac import FastSac
from pbrl.agents.replay import Replay
from pbrl.training.run import Run

TASK = "walker-walk"
SIZES = {128: (50, 25), 256: (50, 9), 1024: (4, 7)}  # Width: steps in a sample, and samples.


class _Products(TorchDispatchMode):
    """Notes the operands of every matrix product that is made."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.operands: list[tuple[torch.Tensor, ...]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket in (torch.ops.aten.bmm, torch.ops.aten.baddbmm):
            self.operands.append((*args[-2:], result))
        return result


def _products(run: Run, steps: int) -> Callable[[], None]:
    sac, rows = run.agent.copy().agent, run.read_replay()
    assert isinstance(sac, FastSac)
    replay = Replay(*run.shape[:2], len(rows), run.device)
    replay.add(rows, torch.zeros(len(rows)))
    batches = sac.sample_batches(replay, 1)
    with _Products() as seen:
        sac.update_on_batches(batches)
    products = [(a.clone(), b.clone(), torch.empty(out.shape)) for a, b, out in seen.operands]

    def multiply() -> None:
        for a, b, out in products * steps:
            torch.bmm(a, b, out=out)

    return torch.inference_mode()(multiply)


def measure(width: int) -> dict[str, float]:
    """The milliseconds of each contender's step, at one width."""
    steps, samples = SIZES[width]
    sac = f"sac={{width: {width}, batch: {width}, target_every: 1, reset_updates: 0}}"
    changes = [f"chunk_steps={steps}", "device=cpu", "explore.entropy_steps=0", sac]
    (settings,) = read_spec("pebble", changes=changes).settings.values()
    run = explored(TASK, settings)
    work = {
        "ours_ms": chunk_trainer(run),
        "sb3_ms": peers.stepper(peers.plain("sb3", TASK, settings), steps),
        "sbx_ms": peers.stepper(peers.plain("sbx", TASK, settings), steps),
        "matmul_ms": _products(run, steps),
    }
    return _milliseconds(work, steps, samples)


def measure_fast() -> dict[str, float]:
    """The same of an agent step of the preset `fast`. SBX is timed as it comes, and tuned too."""
    (settings,) = read_spec("fast", changes=["device=cpu"]).settings.values()
    agent_steps = settings.agent_steps(settings.chunk_steps)
    work = {
        "ours_ms": chunk_trainer(explored(TASK, settings)),
        "sb3_ms": peers.stepper(peers.plain("sb3", TASK, settings), agent_steps),
        "sbx_ms": peers.stepper(peers.plain("sbx", TASK, settings), agent_steps),
        "tuned_sbx_ms": peers.stepper(peers.tuned("sbx", TASK, settings, 0), agent_steps),
    }
    return _milliseconds(work, agent_steps, samples=15)


def _milliseconds(
    work: Mapping[str, Callable[[], None]], steps: int, samples: int
) -> dict[str, float]:
    return {name: round(1000 * s / steps, 3) for name, s in interleaved(work, samples).items()}


def main() -> None:
    """Print the figures of each width."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    as_json = parser.parse_args().json
    results = {str(width): measure(width) for width in SIZES}
    fast = measure_fast()
    if as_json:
        print(json.dumps(results | {"fast": fast}))
        return
    print(f"Milliseconds for a step of {TASK} on core {one_core.CORE} of {processor()}")
    print("width     ours      SB3      SBX  products  SB3/ours  ours/SBX  ours/products")
    for width, times in results.items():
        ours, sb3, sbx, products = times.values()
        print(
            f"{width:>5}{ours:9.2f}{sb3:9.2f}{sbx:9.2f}{products:10.2f}"
            f"{sb3 / ours:10.2f}{ours / sbx:10.2f}{ours / products:15.2f}"
        )
    ours, sb3, sbx, tuned = fast.values()
    print(f" fast{ours:9.2f}{sb3:9.2f}{sbx:9.2f}{sb3 / ours:20.2f}{ours / sbx:10.2f}")
    print(f"With our chunks and settings, SBX takes {tuned:.2f} for `fast`: {ours / tuned:.2f}")


if __name__ == "__main__":
    main()
