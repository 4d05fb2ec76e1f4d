"""Timing several things on a machine whose speed drifts."""

import platform
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path


def interleaved(work: Mapping[str, Callable[[], object]], samples: int) -> dict[str, float]:
    """Each one's median seconds. They take turns, and the first two turns only warm up."""
    seconds: dict[str, list[float]] = {name: [] for name in work}
    for _ in range(2 + samples):
        for name, call in work.items():
            start = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[2:]) for name, times in seconds.items()}


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return next(names, platform.machine())
