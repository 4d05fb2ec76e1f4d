"""The report on control tasks, in the form of the results section of Metcalf et al. (2024).

`parts` lists what it shows, and `study` selects the runs and pairs behind that. `findings` writes
the opening. `tables`, `scores`, `curves`, `return_figures`, `vote_figures`, `learned_reward` and
`film_strips` make the parts, with intervals from `inference` and the paper's numbers from
`published`.

This folder may import what `orchestrator.report` may, except `pbrl.bandit`, which needs cvxpy.
"""

from collections.abc import Iterable, Sequence

from matplotlib.figure import Figure

from orchestrator.experiments.experiment import Experiment
from orchestrator.report.control import curves, findings
from orchestrator.report.control.parts import PARTS
from orchestrator.report.control.study import ControlStudy
from orchestrator.report.interface import Finding, Part, Report


class ControlReport:
    """Asks where synthetic and crowd labels agree, and from which round their policies part."""

    template = "control/page.html"
    parts: Sequence[Part[ControlStudy]] = PARTS

    def study(self, experiment: Experiment) -> ControlStudy:
        """Read the episodes, labels and votes."""
        return ControlStudy(experiment)

    def preamble(self, study: ControlStudy) -> str:
        """Say so if there is no crowd to compare with the oracle."""
        return findings.preamble(study)

    def findings(self, study: ControlStudy) -> Iterable[Finding]:
        """Compare each labeller's labels and policies with the oracle's."""
        return findings.findings(study)

    def error_bars(self, study: ControlStudy) -> str:
        """Say whether the seeds are independent, or what they share."""
        return findings.error_bars(study)

    def overview(self, study: ControlStudy) -> Figure | None:
        """Draw the learning curves, with any success rates and evaluations."""
        return curves.all_curves(study) if study.episodes else None


REPORT: Report[ControlStudy] = ControlReport()
