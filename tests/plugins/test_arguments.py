"""`args.KIND.NAME`, and what parts log."""

import numpy as np
import pytest

from orchestrator.errors import BadInput
from orchestrator.experiments.status import read_status
from orchestrator.results.normalised import reference
from orchestrator.results.tracking.projection import Projection
from orchestrator.spec.reader import read_spec
from pbrl.envs import make_env
from tests.commands import mlflow_runs
from tests.plugins.test_methods import METHODS, QUICK
from tests.support import conditions_of, finished, series, tiny, tiny_spec

PAYING = f"tasks={METHODS}:Paying"
EVERY_KIND = (
    PAYING,
    f"agent={METHODS}:Drifter",
    f"labeller={METHODS}:leaning_teacher",
    f"rounds.query={METHODS}:logging_query",
    f"reward.network={METHODS}:Sized",
    f"reward.loss={METHODS}:counting_loss",
    "args={task: {wage: 3}, labeller: {lean: 0.75}, query: {power: 3}, network: {width: 5}}",
    "args.loss.scale=1e-1",
)


def test_every_kind_takes_arguments_and_logs(tmp_path):
    experiment = finished(tmp_path, *EVERY_KIND)
    wanted = {"task/wage": 3, "teacher/lean": 0.75, "query/power": 3, "network/width": 5}
    for name, value in (wanted | {"scale": 0.1}).items():
        points = [value for _, value in series(experiment, f"custom/{name}")]
        assert points and points == pytest.approx([value] * len(points))


def test_arguments_are_swept_and_given_per_condition_and_reported(
    shell, tmp_path, pbrl, only_metrics_in_mlflow
):
    changes = ("conditions={poor: {args.task.title: Poor}, rich: {}}", "labeller=none")
    experiment = finished(shell.store, PAYING, *changes, "sweep.args.task.wage=[1, 2.5]")
    assert {run.condition: run.final_return for run in read_status(experiment).runs} == {
        "poor_args.task.wage-1": 20,
        "poor_args.task.wage-2.5": 50,
        "rich_args.task.wage-1": 20,
        "rich_args.task.wage-2.5": 50,
    }
    Projection(experiment).update()
    _, runs = mlflow_runs(experiment)
    logged = [runs[run].data for run in experiment.plan.runs]
    assert [each.params.get("args.task.title") for each in logged] == ["Poor", "Poor", None, None]
    assert [each.metrics["custom/task/wage"] for each in logged] == [1, 2.5, 1, 2.5]
    assert pbrl("report", "--out", "report")[0] == 0
    page = (tmp_path / "report/report.html").read_text()
    assert "args.task.title" in page and "Poor" in page


def test_an_argument_of_the_loss_leaves_the_exploration_shared(tmp_path):
    changes = (f"reward.loss={METHODS}:counting_loss", "share_start=true")
    plan = tiny(tmp_path, *changes, "sweep.args.loss.scale=[1, 2]").plan
    assert [len(stage.runs) for stage in plan.stages.values() if stage.kind == "explore"] == [2]


def test_a_return_is_normalised_by_that_of_the_task_with_the_same_arguments():
    spec = tiny_spec(PAYING, "sweep={labeller: [none, oracle], args.task.wage: [1, 2]}")
    assert (
        reference(spec, spec.tasks[0], "oracle_args.task.wage-2") == "true-reward_args.task.wage-2"
    )
    spec = tiny_spec(PAYING, "conditions={a: {labeller: none}, b: {args.task.wage: 2}}")
    assert reference(spec, spec.tasks[0], "b") is None


def test_a_registered_task_takes_arguments():
    def fall(*changes):
        env = make_env("gym:Pendulum-v1", conditions_of(tiny_spec(*changes))["oracle"])
        before = env.reset(0)[2]
        return env.step(np.zeros(1)).observation[2] - before

    assert fall("args.task.g=5") == pytest.approx(fall() / 2, rel=1e-5)


def test_a_dm_control_task_takes_arguments(tmp_path):
    experiment = finished(tmp_path, "labeller=none", "args.task.time_limit=0.1")
    assert [step for step, _ in series(experiment, "return/true")][:3] == [10, 20, 30]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ((PAYING, "args.task.wages=1"), r'args.task.wages: .*line \d+.*did you mean "wage"\?'),
        ((PAYING, "args.task.Wage=1"), r'did you mean "wage"\?'),
        ((PAYING, "args.task.zzz=1"), "it takes wage, title, shape"),
        ((PAYING, "args.task.wage=high"), "args.task.wage: .*should be a valid number; got 'high'"),
        ((PAYING, "args.task.wage=true"), "should be a number"),
        ((PAYING, "args.task.title=3"), "should be a valid string"),
        ((PAYING, "args.task.shape=[1, 2, 3]"), "at most 2 items"),
        ((*QUICK, "args.task.gg=1"), r'args.task.gg: .*did you mean "g"\?'),
        (("args.task.timelimit=1",), r'did you mean "time_limit"\?'),
        ((f"labeller={METHODS}:leaning_teacher",), "args.labeller.lean: is needed by"),
        ((f"agent={METHODS}:Drifter", "args.agent.pase=1"), r'did you mean "pace"\?'),
        ((f"reward.learner={METHODS}:Linear", "args.learner.steps=many"), "valid integer"),
        (("args.loss.beta=1",), "args.loss.beta: .* no loss of your own"),
        (("args.los.beta=1",), r'did you mean "(args\.)?loss'),
    ],
)
def test_a_wrong_argument_is_refused_with_the_right_one(tmp_path, changes, said):
    with pytest.raises(BadInput, match=said):
        tiny(tmp_path, *changes)


def test_a_file_s_arguments_keep_their_types_and_their_case(tmp_path):
    (tmp_path / "spec.yaml").write_text(
        "preset: smoke\nargs:\n  task: {N: 3, lr: 1e-3, name: '3', on: true, sizes: [1, 2], "
        "nothing: null, table: {a.b: 1}}"
    )
    (settings,) = read_spec("spec.yaml").settings.values()
    assert repr(dict(sorted(settings.arguments("task").items()))) == repr(
        {
            "N": 3,
            "lr": 0.001,
            "name": "3",
            "nothing": None,
            "on": True,
            "sizes": [1, 2],
            "table": {"a.b": 1},
        }
    )
