"""The kinds of feedback: their answers, how votes become labels, and their losses.

It imports the folders before it. To add a kind, implement `base.Feedback` in a new file and put it
in `FEEDBACK`.
"""

from pbrl.feedback.base import Feedback
from pbrl.feedback.preferences import Preferences
from pbrl.feedback.ratings import Ratings
from pbrl.settings import Settings

FEEDBACK: dict[str, Feedback] = {
    "preference": Preferences(),
    "rating": Ratings(),
}


def feedback_of(settings: Settings) -> Feedback:
    """The kind of feedback that a condition asks for."""
    return FEEDBACK[settings.feedback]
