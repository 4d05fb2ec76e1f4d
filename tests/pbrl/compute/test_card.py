"""The CUDA path, on the simulated card of `tests/card.py`."""

from collections import deque
from contextlib import closing
from dataclasses import replace
from functools import partial

import pytest
import torch

from benchmarks import gpu
from orchestrator.experiments.status import read_status
from orchestrator.lifecycle.submission import submit
from orchestrator.spec.reader import read_spec
from orchestrator.store.base import LocalStore
from pbrl import loop
from pbrl.agents import AGENTS
from pbrl.compute.device import captured
from pbrl.compute.logger import MetricsLogger
from pbrl.compute.streams import Streams
from pbrl.plugins.state import by_key
from pbrl.rewards import REWARD_LEARNERS
from pbrl.training.rollout import Rollout
from pbrl.training.run import Run
from tests.card import Card, CudaError
from tests.methods.test_examples import EXAMPLES, SIGNS, SMALL
from tests.methods.test_pictures import ROBOT
from tests.recordings import episodes_table
from tests.support import drive, stages, tensors, tiny_spec

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real card")

# Each operation on the card costs a tenth of a millisecond, so this is smaller than TINY.
SHORT = ("steps=18", "episode_steps=6", "chunk_steps=3", "explore.random_steps=9")
SHORT += ("explore.entropy_steps=3", "rounds={count: 2, every: 3, segment_steps: 3}")
OFFLINE = ("data=episodes.parquet", "tasks=data", "steps=4", "rounds={count: 2, every: 2}")
NO_REED = "reed.objective=none"

# What an agent or a learner needs, beyond its name. Agents that cannot collect are given data.
NEEDS = {
    "agent=sac": ["sac={standardise: true, n_step: 2, layer_norm_all: true}"],
    "agent=ppo": ["ppo={width: 8, rollout_steps: 3, batch: 3, epochs: 1}"],
    "agent=drq": ROBOT,
    "agent=iql": ["iql={width: 8, batch: 8}"],
    "agent=bc": ["bc={width: 8, batch: 8}"],
    "reward.learner=ensemble": ["reed.objective=simsiam"],
}
CASES = {
    **{
        f"agent={name}": [*(SHORT if kind.is_online else OFFLINE), NO_REED]
        for name, kind in AGENTS.items()
    },
    **{
        f"reward.learner={name}": [*SHORT, NO_REED]
        for name, kind in REWARD_LEARNERS.items()
        if kind.path
    },
}


def last_tensors(experiment):
    """Of the policy and the reward model that its run has ended with."""
    found = {}
    for kind, part in (("policy", "policy"), ("reward", "learner")):
        for stage in stages(experiment, kind)[-1:]:
            if f"{kind}.safetensors" in experiment.ledger.commit(stage.id).files:
                found[part] = by_key(tensors(experiment, stage, kind), part)
    return found


@pytest.fixture
def compare(tmp_path, monkeypatch):
    """Trains a spec on the card and on the CPU, through a store, and holds the results equal."""
    for name, kind in AGENTS.items():  # On the CPU too, it then acts with torch's noise.
        monkeypatch.setitem(AGENTS, name, replace(kind, numpy_policy=None))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    episodes_table().to_parquet("episodes.parquet")

    def run(spec):
        on_card, on_cpu = (submit(LocalStore(tmp_path / each), spec) for each in ("card", "cpu"))
        with Card():
            said = drive(on_card)
        assert read_status(on_card).state == "done", said
        assert on_card.ledger.commit(stages(on_card, "policy")[-1].id).gpu == "simulated"
        drive(on_cpu)
        torch.testing.assert_close(last_tensors(on_card), last_tensors(on_cpu))

    return run


@pytest.mark.parametrize("case", CASES)
def test_each_agent_and_learner_learns_on_a_card_as_on_the_cpu(compare, case):
    compare(tiny_spec(*CASES[case], case, *NEEDS.get(case, [])))


@pytest.mark.parametrize(
    "changes",
    [
        [*SHORT, "tasks=chase:Chase"],
        [
            *SHORT,
            "precision=bf16",
            "rollout.envs=2",
            "rounds={recent_replay: 0.5, segment_steps: 1}",
        ],
        [*OFFLINE, "agent=ipl:Ipl", "reward.learner=none"],
    ],
    ids=["discrete", "switches", "ipl"],
)
def test_so_do_their_other_paths(compare, changes):
    compare(tiny_spec(NO_REED, *changes))


@pytest.mark.slow
@pytest.mark.parametrize("name", SIGNS)
def test_so_do_the_examples(compare, name):
    spec = read_spec(str(EXAMPLES / f"{name}.yaml"), changes=[*SMALL, *SIGNS[name][1], *SHORT])
    compare(spec.only(spec.tasks, list(spec.conditions)[-1:]))


def test_a_step_of_the_paper_s_loop_copies_no_weights_and_seldom_waits_for_the_card():
    longer = "episode_steps=100", "steps=22"
    spec = tiny_spec(*SHORT, NO_REED, "chunk_steps=1", "sac.width=32", *longer)
    with Card() as card, closing(Rollout()) as rollout:
        settings = spec.all_settings()[0]
        run = Run(spec.tasks[0], settings, partial(Streams, 0), MetricsLogger(0), rollout)
        training = loop.train(run)

        def copies_until(step):
            card.to_host.clear(), card.to_card.clear()
            while run.logger.step < step:
                next(training)
            return list(card.to_host), list(card.to_card)

        copies_until(17)

        to_host, to_card = copies_until(21)
        deque(training, maxlen=0)
    assert run.device.type == "cuda" and run.reward_model
    assert max(to_host + to_card) < 4 * 32  # The smallest hidden layer's bias.
    # The action, the reward and its check come back.
    assert len(to_host) <= 4 * 3 and len(to_card) <= 4 * 5, (to_host, to_card)


def test_the_gpu_benchmark_times_whole_steps_on_a_card():
    with Card() as card:
        assert gpu.whole_steps_per_second(replace(gpu.paper(width=8), device="cuda"), steps=1) > 0
    assert card.to_host


def ones():
    return torch.ones(3, device="cuda")


def in_a_graph(step):
    return lambda: captured(partial(step, state := ones()), [state])


FAULTS = {
    "a tensor left on the host": lambda: ones() + torch.ones(3),
    "a module left on the host": lambda: torch.nn.Linear(3, 1)(ones()),
    "a sum on the host": lambda: torch.zeros(()).add_(ones().sum()),
    "the card's indices on the host": lambda: torch.ones(3)[ones().long()],
    "NumPy": lambda: ones().mul(2).numpy(),
    "the host's generator": lambda: torch.randn(3, device="cuda", generator=torch.Generator()),
    "the card's generator": lambda: torch.randn(3, generator=torch.Generator("cuda")),
    "a number read in a graph": in_a_graph(lambda state: state.add_(float(state.sum()))),
    "an upload in a graph": in_a_graph(lambda state: state.add_(torch.ones(3).to("cuda"))),
    "a mask in a graph": in_a_graph(lambda state: state[state > 0].sum()),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_card_refuses_what_cuda_would(fault):
    with Card(), pytest.raises(CudaError):
        FAULTS[fault]()


def test_a_graph_replays_on_the_memory_and_the_numbers_that_it_was_captured_with():
    with Card():
        total, held = torch.zeros(3, device="cuda"), {"term": ones(), "rate": 2}
        step = captured(lambda: total.add_(held["term"] * held["rate"]), [total])
        held["term"].fill_(5)
        held.update(term=ones(), rate=100)
        step(), step()
        assert total.tolist() == [20] * 3


def test_a_state_that_a_capture_does_not_put_back_changes_the_result(compare, monkeypatch):
    monkeypatch.setattr(
        "pbrl.agents.fast_sac.captured", lambda step, state: captured(step, state[:1])
    )
    with pytest.raises(AssertionError, match="not close"):
        compare(tiny_spec(*SHORT, "labeller=none"))
