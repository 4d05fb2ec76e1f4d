"""The Labeller's stage. It never opens a reward model."""

import numpy as np

from orchestrator.errors import PbrlError
from pbrl import teachers
from pbrl.pairs import Pairs, random_starts
from workers.stages.work import LABELS, PAIRS, Steps, Work

MOST_EXTRA_BATCHES = 10


def label(work: Work) -> Steps:
    settings, number, proposed = work.settings, work.stage.round, work.parent("propose")
    threshold = work.summary_of(proposed)["threshold"]
    generator = work.streams.numpy("teacher", number)

    def ask(pairs: Pairs) -> np.ndarray:
        assert settings.labeller != "none"
        return teachers.answer(
            settings.labeller, pairs.true_reward, threshold, settings.teacher, generator
        )

    answers = [ask(Pairs(**work.read_table(proposed, PAIRS)))]
    # A later round can do without labels. The first has no earlier model to fall back on.
    if number == 1 and np.isnan(answers[0]).all():
        rows = work.read_replay(settings.rounds.recent_episodes, of=proposed)
        length, extra = settings.decisions(settings.rounds.segment_steps), []
        draws = work.streams.numpy("extra pairs")
        while np.isnan(answers[-1]).all():
            if len(answers) > MOST_EXTRA_BATCHES:
                raise PbrlError(
                    f"the {settings.labeller} teacher answered none of the first round's "
                    f"{sum(map(len, answers))} pairs; lower teacher.threshold or explore for longer"
                )
            starts = random_starts(rows, settings.rounds.pairs, length, draws)
            extra.append(Pairs.cut(rows, starts, length))
            answers.append(ask(extra[-1]))
            yield
        work.write_table(PAIRS, vars(Pairs.join(extra)))
        work.journal.warnings.append(
            f"no usable label among the first pairs, so {sum(map(len, extra))} more were asked"
        )
    labels = np.concatenate(answers)
    work.write_table(LABELS, {"label": labels})
    work.journal.log("labels/asked", len(labels))
    work.journal.log("labels/ties", (labels == 0.5).sum())
    work.journal.log("labels/unanswered", np.isnan(labels).sum())
