"""Finding an OpenGL back end that works. Each is tried in a subprocess: a broken one may crash."""

import importlib
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numpy as np

from pbrl.compute import ground
from pbrl.compute.viewpoints import Framing, Viewpoint

REMEDY = "install libosmesa6 or libegl1 (`make setup` does), and leave MUJOCO_GL unset"

_BACK_ENDS = ["cgl"] if sys.platform == "darwin" else ["egl", "osmesa"]
_PROBE_SECONDS = 120
_BALL = '<mujoco><worldbody><geom size="1"/></worldbody></mujoco>'


def disabled() -> bool:
    """Whether the user has turned drawing off with MUJOCO_GL."""
    return os.environ.get("MUJOCO_GL", "").lower() in ("disable", "disabled", "off", "false", "0")


def back_end() -> str | None:
    """The first that draws, of the one that MUJOCO_GL names and the others. `disable` is obeyed."""
    return None if disabled() else _first_that_draws()


@cache
def _first_that_draws() -> str | None:
    wanted = os.environ.get("MUJOCO_GL", "").lower()
    for name in sorted(_BACK_ENDS, key=lambda name: name != wanted):
        command = [sys.executable, "-P", "-m", __name__, name]
        environment = os.environ | {"MUJOCO_GL": "disable"}
        try:
            subprocess.run(
                command, env=environment, capture_output=True, check=True, timeout=_PROBE_SECONDS
            )
        except subprocess.SubprocessError:
            continue
        return name
    return None


class Canvas:
    """Draws a MuJoCo model without shadows, reflections or multisampling, which cost eightfold."""

    def __init__(self, gl: Any, model: Any, size: int, camera: str | Framing | None = None) -> None:
        import mujoco

        self._make_current = gl.make_current  # Another canvas may have drawn meanwhile.
        self.marks_ground = False  # See `ground.add_cues`.
        self._mujoco, self._model = mujoco, model
        self._viewpoint = Viewpoint(model, camera)
        model.vis.global_.offwidth = model.vis.global_.offheight = size
        model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
        self.context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self.context)
        self._scene, self._options = mujoco.MjvScene(model, 10_000), mujoco.MjvOption()
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
        self._scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
        self._options.flags[mujoco.mjtVisFlag.mjVIS_RANGEFINDER] = False
        self._view = mujoco.MjrRect(0, 0, size, size)

    def draw(self, data: Any) -> np.ndarray:
        """(size, size, 3) bytes, from the top row down."""
        mujoco, pixels = self._mujoco, np.empty((self._view.height, self._view.width, 3), np.uint8)
        mujoco.mj_fwdPosition(self._model, data)
        everything, camera = mujoco.mjtCatBit.mjCAT_ALL, self._viewpoint.aimed(data)
        mujoco.mjv_updateScene(
            self._model, data, self._options, None, camera, everything, self._scene
        )
        if self.marks_ground:
            ground.add_cues(mujoco, self._model, data, self._scene)
        self._make_current()
        mujoco.mjr_render(self._view, self._scene, self.context)
        mujoco.mjr_readPixels(pixels, None, self._view, self.context)
        return np.ascontiguousarray(pixels[::-1])

    def renew_terrain(self) -> None:
        """Take over the model's height fields, which a reset may have changed."""
        self._make_current()
        for field in range(self._model.nhfield):
            self._mujoco.mjr_uploadHField(self._model, self.context, field)


@contextmanager
def canvas(
    name: str, model: Any, size: int, camera: str | Framing | None = None
) -> Iterator[Canvas]:
    """A canvas for `model` on the back end `name`, freed on leaving. `camera` may be a name."""
    os.environ["PYOPENGL_PLATFORM"] = name
    os.environ.setdefault("LP_NUM_THREADS", "0")  # Mesa would draw on every core, not only ours.
    gl = importlib.import_module(f"mujoco.{name}").GLContext(size, size)
    gl.make_current()
    with ExitStack() as freeing:
        freeing.callback(gl.free)
        made = Canvas(gl, model, size, camera)
        freeing.callback(made.context.free)
        freeing.callback(gl.make_current)
        yield made


def _probe(name: str) -> bool:
    import mujoco

    model = mujoco.MjModel.from_xml_string(_BALL)
    with canvas(name, model, 32) as drawing:
        return bool(drawing.draw(mujoco.MjData(model)).any())


if __name__ == "__main__":
    sys.exit(not _probe(sys.argv[1]))
