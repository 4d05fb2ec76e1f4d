"""Reading what a Gymnasium environment returns.

`gymnasium.spaces.flatten` casts, wraps and drops whatever does not fit its space, without a word.
So a value that it would change is refused. One that is merely beyond a Box's bounds is kept whole,
and passes.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from pbrl.plugins import Unusable

_Reader = Callable[[Any], np.ndarray]


def observation_reader(space: Any, where: str = "observation") -> _Reader:
    """A function that flattens an observation, or raises Unusable naming the part at fault."""
    if isinstance(space, spaces.Dict):
        return _dict_reader(space, where)
    if isinstance(space, spaces.Tuple):
        return _tuple_reader(space, where)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return _choice_reader(space, where)
    if space.dtype.kind == "f":
        return _float_reader(space, where)
    return _whole_reader(space, where)


def flat_names(space: Any, name: str) -> list[str]:
    """For each number that the space is flattened to, such as `observation.goal[2]`."""
    if isinstance(space, spaces.Dict):
        parts = [(inner, f"{name}.{key}") for key, inner in space.items()]
    elif isinstance(space, spaces.Tuple):
        parts = [(inner, f"{name}[{at}]") for at, inner in enumerate(space)]
    else:
        size = spaces.flatdim(space)
        return [name] if size == 1 else [f"{name}[{at}]" for at in range(size)]
    return [each for part in parts for each in flat_names(*part)]


def read_reward(reward: Any) -> float:
    """As one number, which is NaN for None."""
    if isinstance(reward, float):
        return float(reward)
    if reward is None:
        return math.nan
    try:
        found = np.asarray(reward)
        if found.size == 1 and found.dtype.kind != "c":
            return float(found.astype(np.float64).item())
        several = found.size > 1
    except (TypeError, ValueError, RuntimeError):
        several = False
    if several or isinstance(reward, Mapping):
        remedy = "add its terms up, and put them in info if you need them apart"
    else:
        remedy = "step() returns observation, reward, terminated, truncated, info"
    raise Unusable(f"its reward must be one number, and is {_described(reward)}; {remedy}")


def read_flag(flag: Any, name: str) -> bool:
    """As one truth value."""
    try:
        return bool(flag)
    except (ValueError, RuntimeError):
        raise Unusable(f"its {name} must be one bool, and is {_described(flag)}") from None


def read_success(info: Any) -> bool | None:
    """Whether `success` or `is_success` is true in a step's info. None if it has neither."""
    if not isinstance(info, Mapping):
        return None
    given = [info[key] for key in ("success", "is_success") if info.get(key) is not None]
    # An array, of one flag for each goal, is a success when all are.
    return any(bool(np.all(np.asarray(each))) for each in given) if given else None


def _dict_reader(space: Any, where: str) -> _Reader:
    readers = {key: observation_reader(inner, f"{where}[{key!r}]") for key, inner in space.items()}

    def read(value: Any) -> np.ndarray:
        if not isinstance(value, Mapping):
            raise Unusable(f"its {where} is {_described(value)}, and its space is a Dict")
        for key in readers:  # Any others are left out, as its space says.
            if key not in value:
                raise Unusable(f"its {where} lacks the key {key!r}, which its space has")
        return np.concatenate([reader(value[key]) for key, reader in readers.items()])

    return read


def _tuple_reader(space: Any, where: str) -> _Reader:
    readers = [observation_reader(inner, f"{where}[{at}]") for at, inner in enumerate(space)]

    def read(value: Any) -> np.ndarray:
        is_sequence = isinstance(value, tuple | list) or np.ndim(value) > 0
        if not is_sequence or len(value) != len(readers):
            raise Unusable(
                f"its {where} is {_described(value)}, and its space is a Tuple of {len(readers)}"
            )
        return np.concatenate([reader(part) for reader, part in zip(readers, value, strict=True)])

    return read


def _float_reader(space: Any, where: str) -> _Reader:
    size, dtype = math.prod(space.shape), space.dtype
    narrowest = min(dtype, np.dtype(np.float32), key=lambda each: each.itemsize)
    largest = np.float64(np.finfo(narrowest).max)

    def read(value: Any) -> np.ndarray:
        numbers = _numbers(value, size, where)
        fits = abs(numbers) <= largest  # False for NaN.
        if not fits.all():
            if not np.isfinite(numbers).all():
                raise Unusable(f"its {where} holds NaN or infinity")
            raise Unusable(
                f"its {where} holds {numbers[~fits][0]:g}, which overflows {narrowest}; "
                "scale it down"
            )
        return numbers.astype(dtype, copy=False)

    return read


def _whole_reader(space: Any, where: str) -> _Reader:
    """For MultiBinary, and a Box of integers or bools."""
    size, dtype = math.prod(space.shape), space.dtype
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)

    def read(value: Any) -> np.ndarray:
        numbers = _whole_numbers(value, size, space, where)
        beyond = (numbers < low) | (numbers >= high + 1)
        if beyond.any():
            raise Unusable(
                f"its {where} holds {numbers[beyond][0]:g}, which overflows its space's {dtype}; "
                "declare a Box of floats"
            )
        return numbers.astype(dtype)

    return read


def _choice_reader(space: Any, where: str) -> _Reader:
    """For Discrete and MultiDiscrete, of which each number becomes one-hot."""
    counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(int)
    starts = np.ravel(space.start).astype(int)
    offsets, width = np.cumsum(counts) - counts - starts, counts.sum()

    def read(value: Any) -> np.ndarray:
        numbers = _whole_numbers(value, len(counts), space, where)
        beyond = (numbers < starts) | (numbers >= starts + counts)
        if beyond.any():
            at = beyond.argmax()
            raise Unusable(
                f"its {where} holds {numbers[at]:g}, where its {type(space).__name__} space "
                f"has {starts[at]} to {starts[at] + counts[at] - 1}"
            )
        one_hot = np.zeros(width, np.float32)
        one_hot[offsets + numbers.astype(int)] = 1
        return one_hot

    return read


def _whole_numbers(value: Any, size: int, space: Any, where: str) -> np.ndarray:
    numbers = _numbers(value, size, where)
    if numbers.dtype.kind == "f":
        if not np.isfinite(numbers).all():
            raise Unusable(f"its {where} holds NaN or infinity")
        if (fractions := numbers[numbers != np.floor(numbers)]).size:
            raise Unusable(
                f"its {where} holds the fraction {fractions[0]}, and its {type(space).__name__} "
                f"space is of {space.dtype}, which has whole numbers only; declare a Box of floats"
            )
        return numbers.astype(np.float64)
    return numbers


def _numbers(value: Any, size: int, where: str) -> np.ndarray:
    """(size,) integers or floats."""
    try:
        numbers = np.asarray(value).ravel()
        if numbers.dtype.kind == "b":
            numbers = numbers.astype(np.int8)
        elif numbers.dtype.kind not in "iufc" and value is not None:
            numbers = numbers.astype(np.float64)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        numbers = np.asarray(None)
    if numbers.dtype.kind not in "iuf":
        raise Unusable(f"its {where} must be real numbers, and is {_described(value)}")
    if len(numbers) != size:
        raise Unusable(f"its {where} has {len(numbers)} numbers, and its space has {size}")
    return numbers


def _described(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.size != 1:
        return f"an array of the shape {value.shape}"
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}"
    return " ".join(repr(value).split())[:60]
