"""Shadows and marks on the ground, by which a viewer can judge height and direction.

They are flat shapes that are added to the scene. Real shadows would take three times as long.
"""

import math
from typing import Any

import numpy as np

_SHADE = np.array([0.02, 0.04, 0.07, 1], np.float32)
_CHALK = np.array([0.62, 0.7, 0.78, 1], np.float32)
_MARKS_EACH_WAY = 4  # One for each metre.
_MARK_WIDTH = 0.012  # In metres, as are the next two. Sizes are from the middle to the edge.
_MARK_HEIGHT = 0.001
_SHADOW_HEIGHT = 0.003


def add_cues(mujoco: Any, model: Any, data: Any, scene: Any) -> None:
    """Add them to a scene whose model has a level floor at height 0, and a body that roams it."""
    bodies = [
        geom
        for geom in (scene.geoms[place] for place in range(scene.ngeom))
        if geom.category == mujoco.mjtCatBit.mjCAT_DYNAMIC
        and geom.objtype == mujoco.mjtObj.mjOBJ_GEOM
    ]

    def add(kind: Any, size: list[float], x: float, y: float, turn: float, colour: Any) -> None:
        cos, sin = math.cos(turn), math.sin(turn)
        axes = np.array([cos, -sin, 0, sin, cos, 0, 0, 0, 1])
        geom = scene.geoms[scene.ngeom]
        mujoco.mjv_initGeom(geom, kind, np.array(size), np.array([x, y, 0]), axes, colour)
        geom.specular = 0
        scene.ngeom += 1

    _add_marks(mujoco, model, data.subtree_com[1], add)
    for geom in bodies:
        if model.geom_type[geom.objid] == mujoco.mjtGeom.mjGEOM_MESH:
            continue
        along = geom.mat[:2, 2] * geom.size[2]  # Its own z axis, seen from above.
        radius = float(geom.size[:2].max())
        size = [math.hypot(*along) + radius, radius, _SHADOW_HEIGHT]
        x, y, _ = geom.pos
        add(mujoco.mjtGeom.mjGEOM_ELLIPSOID, size, x, y, math.atan2(along[1], along[0]), _SHADE)


def _add_marks(mujoco: Any, model: Any, near: np.ndarray, add: Any) -> None:
    """A line across the floor at each whole metre of x. On a wide floor, at those of y too."""
    floor = int(np.argmax(model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE))
    reach = min(model.geom_size[floor, 1], _MARKS_EACH_WAY)
    is_wide = reach == _MARKS_EACH_WAY
    x, y = round(near[0]), round(near[1]) if is_wide else 0
    box, size = mujoco.mjtGeom.mjGEOM_BOX, [_MARK_WIDTH, reach, _MARK_HEIGHT]
    for metres in range(-_MARKS_EACH_WAY, _MARKS_EACH_WAY + 1):
        add(box, size, x + metres, y, 0, _CHALK)
        if is_wide:
            add(box, size, x, y + metres, math.pi / 2, _CHALK)
