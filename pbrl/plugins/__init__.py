"""Users' own parts: finding them by import path, calling them, and keeping their state.

It imports only the settings. docs/own-parts.md says what each kind of part must do.
"""

from pbrl.plugins.errors import PartError, Unusable, describe_error
from pbrl.plugins.loading import CODE, code_folder, import_path, is_plugin, load, module
from pbrl.plugins.metrics import log
from pbrl.plugins.part import Part
from pbrl.plugins.protocols import Query, RewardNetwork, Segments, Teacher

__all__ = [
    "CODE",
    "Part",
    "PartError",
    "Query",
    "RewardNetwork",
    "Segments",
    "Teacher",
    "Unusable",
    "code_folder",
    "describe_error",
    "import_path",
    "is_plugin",
    "load",
    "log",
    "module",
]
