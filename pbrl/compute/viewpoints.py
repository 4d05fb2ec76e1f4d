"""Where a MuJoCo model is seen from. None of this needs OpenGL."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from pbrl.plugins import Unusable

_MARGIN = 0.92  # The share of the frame's width that a framing's subjects may take.


@dataclass(frozen=True)
class Framing:
    """A view from a fixed direction, which backs away as far as it must to hold its subjects."""

    bodies: tuple[str, ...]  # Each with all that is attached to it.
    distance: float  # The least, in metres.
    elevation: float = 0.0  # In degrees: 0 is level, and -90 looks straight down.
    azimuth: float = 90.0  # In degrees: at 90, the x axis points to the right.
    target: str | None = None  # A geom or a site that is held in the frame too.
    centre: tuple[float, float, float] | None = None  # By default, the middle of its subjects.


NO_CAMERAS = "only a MuJoCo task has cameras to choose from; leave it null"


def camera_index(model: Any, name: str) -> int:
    """Of the camera that a spec names. A spec keeps neither capitals nor underscores."""
    names = [model.camera(index).name for index in range(model.ncam)]
    for index, known in enumerate(names):
        if known and _plain(known) == _plain(name):
            return index
    listed = ", ".join(filter(None, names)) or "none"
    raise Unusable(f'its model has no camera "{name}"; it has {listed}')


def _plain(name: str) -> list[str]:
    return re.split(r"[\s_/-]+", name.lower())


class Viewpoint:
    """A named camera or a framing; by default the first camera that follows, or else the first."""

    def __init__(self, model: Any, view: str | Framing | None) -> None:
        import mujoco

        self._model, self._camera = model, mujoco.MjvCamera()
        self._framing = view if isinstance(view, Framing) else None
        mujoco.mjv_defaultFreeCamera(model, self._camera)
        if isinstance(view, Framing):
            self._camera.azimuth, self._camera.elevation = view.azimuth, view.elevation
            self._bodies = [model.body(name).id for name in view.bodies]
            self._geoms = np.isin(model.body_rootid[model.geom_bodyid], self._bodies)
            geom = mujoco.mjtObj.mjOBJ_GEOM
            self._target_is_geom = mujoco.mj_name2id(model, geom, view.target or "") >= 0
        elif view is not None or model.ncam:
            follows = model.cam_mode == mujoco.mjtCamLight.mjCAMLIGHT_TRACKCOM
            index = follows.argmax() if view is None else camera_index(model, view)
            self._camera.type, self._camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, int(index)

    def aimed(self, data: Any) -> Any:
        """The `MjvCamera` for this moment, whose positions must have been computed."""
        if self._framing:
            self._frame(self._framing, data)
        return self._camera

    def _frame(self, framing: Framing, data: Any) -> None:
        places, radii = data.geom_xpos[self._geoms], self._model.geom_rbound[self._geoms]
        middles = data.subtree_com[self._bodies]  # Steadier than the limbs.
        if framing.target:
            place, radius = self._target(framing.target, data)
            places, radii = np.vstack([places, place]), np.append(radii, radius)
            middles = np.vstack([middles, place])
        centre = np.asarray(framing.centre or (middles.min(0) + middles.max(0)) / 2)
        right, up, ahead = _axes(framing) @ (places - centre).T
        slope = _MARGIN * math.tan(math.radians(self._model.vis.global_.fovy) / 2)
        # A ball is in the frame if it is further than its radius from each side of the frustum.
        needed = (np.maximum(abs(right), abs(up)) + radii * math.hypot(1, slope)) / slope - ahead
        self._camera.lookat[:] = centre
        self._camera.distance = max(framing.distance, needed.max())

    def _target(self, name: str, data: Any) -> tuple[np.ndarray, float]:
        """Its place and its radius."""
        if self._target_is_geom:
            return data.geom(name).xpos, self._model.geom(name).rbound[0]
        return data.site(name).xpos, self._model.site(name).size[0]


def _axes(framing: Framing) -> np.ndarray:
    """(3, 3): the picture's right, its up, and the line of sight."""
    turn, tilt = math.radians(framing.azimuth), math.radians(framing.elevation)
    ahead = [math.cos(tilt) * math.cos(turn), math.cos(tilt) * math.sin(turn), math.sin(tilt)]
    right = [math.sin(turn), -math.cos(turn), 0]
    return np.array([right, np.cross(right, ahead), ahead])
