"""Timing several things on a machine whose speed drifts."""

import platform
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path

_WARM_UP_TURNS = 2


def interleaved(work: Mapping[str, Callable[[], object]], samples: int) -> dict[str, float]:
    """The median seconds of each call. The calls take turns, so that drift affects all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in work}
    for _ in range(_WARM_UP_TURNS + samples):
        for name, call in work.items():
            start = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[_WARM_UP_TURNS:]) for name, times in seconds.items()}


def processor() -> str:
    """The CPU's model name, to record beside a measurement."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return next(names, platform.machine())
