"""What the owner is shown of the teaching, and that nobody else is."""

import pytest

from orchestrator.lifecycle.submission import submit
from orchestrator.spec.reader import read_spec
from orchestrator.store.base import LocalStore
from tests.commands import until
from tests.labelling import Person, cast, go_on, link, opened_copy, table
from tests.recordings import episodes_table, with_videos
from tests.support import stages
from tests.workers.service.test_participants import ONE_VOTE, crowd_of, overview
from workers.service import films


@pytest.fixture
def filmed(monkeypatch):
    """The stages that have been asked for. Nothing is drawn."""
    asked = []
    monkeypatch.setattr(films.Films, "_film", lambda _, about: asked.append(about[-1]) or b"film")
    return asked


def taught(folder, *changes):
    experiment = opened_copy(folder, ONE_VOTE, *changes)
    cast(experiment, ["left", "right", "left", "right"], "a")
    return go_on(experiment)


def test_only_the_owner_has_the_round_the_films_and_the_reward_in_words(serve, tmp_path, filmed):
    experiment = serve(experiment=taught(tmp_path, "reward={learner: bayesian}"))
    owner, others = Person(link(experiment, "owner")), [Person(link(experiment, "b"))]
    others.append(crowd_of(experiment)("owner"))
    for other in others:
        assert other.raw("teaching/0")[0] == 404
        offer = other.ask("next", {})
        assert offer["rounds"] == [1, 2] and "owner" not in offer and "place" not in repr(offer)
    assert not filmed

    until(lambda: all(each["film"] for each in owner.ask("teaching/0")["policies"]))
    lesson = owner.ask("teaching/0")
    assert lesson["place"] == {"run": 0, "round": 2, "rounds": 2} and "seed" not in repr(lesson)
    assert [each["step"] for each in lesson["policies"]] == [40, 80] and len(filmed) == 2
    leading = table(experiment, stages(experiment, "reward")[0].id, "effects")["name"][0]
    assert "from 4 labels" in lesson["reward"][0] and leading in lesson["reward"][1]
    film = f"film/{lesson['policies'][1]['film']}"
    assert owner.raw(film) == (200, b"film")
    assert [other.raw(film)[0] for other in others] == [404, 404]


def test_a_learner_without_effects_is_described_by_how_well_it_has_predicted(
    serve, tmp_path, filmed
):
    experiment = taught(tmp_path)
    cast(experiment, ["left", "right", "equal", "right"], "a")
    serve(experiment=go_on(experiment))
    lesson = Person(link(experiment, "me", "overview")).ask("teaching/0")
    words = " ".join(lesson["reward"])
    assert "from 8 labels" in words and "cannot say" in words and "the last 3 labels" in words
    assert lesson["runs"] == {"0": "cartpole-swingup/human/seed-0"}


def test_a_policy_that_cannot_be_filmed_is_named_and_holds_nothing_up(serve, monkeypatch):
    experiment = serve(ONE_VOTE)
    monkeypatch.setenv("MUJOCO_GL", "disable")
    monkeypatch.setattr(films, "_NICENESS", 0)  # Or it would starve beside the other tests.
    owner = Person(link(experiment, "owner"))
    assert owner.ask("teaching/0")["policies"] == [{"step": 40, "film": None, "failure": None}]
    assert len(owner.work()) == 4
    assert "MUJOCO_GL" in until(lambda: owner.ask("teaching/0")["policies"][0]["failure"])
    assert overview(experiment)["fault"] is None


def test_a_run_without_a_simulator_has_its_reward_in_words_and_no_film(serve, tmp_path, filmed):
    with_videos(episodes_table(), tmp_path).to_parquet(tmp_path / "set.parquet")
    changes = [f"data={tmp_path}/set.parquet", "labeller=human", "steps=20", "page.clip_size=32"]
    changes += ["rounds={count: 2, pairs: 2, segment_steps: 5, candidates: 3}"]
    spec = read_spec("offline", name="tiny", changes=changes)
    experiment = go_on(submit(LocalStore(tmp_path / "store"), spec))
    cast(experiment, ["left", "right"], "a")
    lesson = Person(link(serve(experiment=go_on(experiment)), "owner")).ask("teaching/0")
    assert "depends on" in lesson["reward"][1] and not lesson["policies"] and not filmed


def test_nothing_is_filmed_where_videos_are_turned_off(serve, filmed):
    lesson = Person(link(serve("videos=false"), "owner")).ask("teaching/0")
    assert lesson["reward"] and not lesson["policies"] and not filmed
