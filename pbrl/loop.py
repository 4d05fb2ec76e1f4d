"""The algorithm: PEBBLE (Lee, Smith and Abbeel 2021), with every part replaceable.

`train` is a whole run in one process. Under `pbrl run`, each of its steps is a *stage*, which
loads what the step reads of the `Run`, calls it, and saves what it has changed.

The steps are generators that yield between pieces of work, so that whoever drives them can report
progress or stop. Nothing in them depends on timing. Their bookkeeping is in `pbrl/training/`.
"""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from pbrl.agents.part import AgentPart
from pbrl.agents.replay import Replay
from pbrl.data.dataset import NO_SIMULATOR, Dataset
from pbrl.data.pairs import LabelledPairs, Pairs
from pbrl.envs.actions import ActionSpace, action_space
from pbrl.labellers import labeller_of
from pbrl.plugins import metrics
from pbrl.plugins.part import globals_kept, seed_torch
from pbrl.queries import QUERIES, query_of, schedule
from pbrl.queries.candidates import first_pairs, random_pairs
from pbrl.rewards import alarms, learner_kind
from pbrl.rewards.model import RewardModel
from pbrl.training import asking, fitting
from pbrl.training.collector import Collector
from pbrl.training.exploration import EntropyRewarder, play_back
from pbrl.training.relabelling import Relabeller, relabel
from pbrl.training.returns import log_evaluation
from pbrl.training.run import Experience, Run, Shape, Working

_UPDATES_BETWEEN_POINTS = 500  # Of an offline agent's metrics.


def train(run: Run) -> Iterator[None]:
    """A whole run."""
    yield from begin(run)
    if schedule.fits_without_asking(run.settings):  # Round 0 has only `start.labels`.
        yield from choose_pairs(run, 0, count=0)
        yield from fit_reward(run, 0)
    answered = {}
    for interval in schedule.intervals(run.settings):
        if number := interval.opens:
            count = schedule.pairs_in_round(run.settings, number)
            pairs = yield from choose_pairs(run, number, count)
            answered[number] = yield from label(run, number, pairs)
        for number in interval.due:  # The round that has just opened, unless there is a lag.
            asking.take_labels(run, answered.pop(number), number)
            yield from fit_reward(run, number)
        yield from improve_policy(run, until=interval.end)
    yield from evaluate(run)


def begin(run: Run) -> Working[ActionSpace]:
    """Get the first experience, and make the agent. Offline, all else is as it is online."""
    return take_data(run, run.dataset) if run.dataset else explore(run)


def take_data(run: Run, dataset: Dataset) -> Working[ActionSpace]:
    """The stored episodes are all the experience that the run will ever have."""
    actions = action_space(dataset.bounds, discrete=dataset.discrete)
    with run.doing("explore"):
        run.shape = Shape.of(dataset.rows, actions, dataset.pictures)
        run.agent = AgentPart(run.agent_setup(), seed=run.first_streams.short("networks"))
        run.experience.append(Experience(0, cache(dataset.transitions)))
        yield
    return actions


def explore(run: Run) -> Working[ActionSpace]:
    """Take random steps, and then train a new agent on the entropy of the states."""
    settings, streams = run.settings.explore, run.first_streams
    with run.doing("explore", streams):
        collector = Collector(run, streams, until=settings.steps)
        yield from collector.take_random_steps(until=settings.random_steps)
        run.shape = collector.shape
        with run.logger.timing("load"):
            run.agent = AgentPart(run.agent_setup(), seed=streams.short("networks"))

        if settings.entropy_steps:
            rewarder = EntropyRewarder(run, streams.torch("updates", 0, run.device))
            for transitions in collector.chunks:
                with run.logger.timing(rewarder.phase):
                    rewarder.add(transitions)
                yield
            seed_torch(streams.short("own agent"))
            yield from _collect_and_update(run, collector, rewarder, until=settings.steps)
        collector.finish()
    return collector.actions


def choose_pairs(run: Run, number: int, count: int) -> Working[Pairs]:
    """Pretrain the reward learner, and then take the `count` candidates that the query likes."""
    settings, generator = run.settings, run.streams.numpy("pairs", number)
    with run.doing("propose"):
        yield from _pretrain(run, number)
        recent = run.read_recent()
        if not number:
            return random_pairs(recent, 0, settings, generator)
        with run.logger.timing("queries"):
            # A run that asks nothing itself still has candidates, to measure its disagreement.
            wanted = count or schedule.pairs_asked(settings, number)
            candidates = asking.sample_candidates(run, recent, wanted, generator)
            rewards = asking.predict_for_query(run, candidates)
            if run.learner and run.has_fitted and settings.rounds.optimism:
                candidates = candidates.with_favourites(rewards, generator)
            query = query_of(settings) if run.has_fitted else QUERIES["uniform"]
            seed_torch(run.streams.short("query", number))
            best = np.argsort(-query.scores(candidates, rewards, generator), kind="stable")
        is_watched = labeller_of(settings).needs_clips
        return first_pairs(recent, candidates.starts[best], count, settings, distinct=is_watched)


def label(run: Run, number: int, pairs: Pairs) -> Working[asking.Answered]:
    """Have a teacher answer. Under `pbrl run`, people or a model may do that instead."""
    with run.doing("label"):
        setup = asking.round_setup(run, number, partial(asking.render_pair, run, pairs))
        answered = yield from asking.ask(run, pairs, setup)
        asking.log_round(run, answered)
    return answered


def fit_reward(run: Run, number: int) -> Iterator[None]:
    """Fit the reward learner to all the labels so far, the last of which are of this round."""
    labels, new_pair_accuracy = LabelledPairs.join(run.labels()), None
    with run.doing("reward"), run.logger.timing("reward"):
        learner = run.learner
        seed_torch(run.streams.short("reward batches", number))
        if reason := fitting.why_not_fit(run, labels, number):
            fitting.skip(run, reason)
        elif learner:
            new_pair_accuracy = fitting.accuracy_on_new_labels(run, labels, number)
            yield from fitting.try_held_out(run, labels, number)
            yield from learner.learn("fit", fitting.as_tensors(run, labels, learner.history))
            fitting.log_fit(run, learner, labels)
        run.reward_model = run.learner and run.learner.copy(to_train=False)
    fitting.record(run, labels, new_pair_accuracy)


def improve_policy(run: Run, until: int) -> Iterator[None]:
    """Relabel the replay under the current reward, and then train the agent up to a step."""
    settings, start = run.settings, run.step
    if not settings.has_policy:
        run.logger.step = until
        return
    with run.doing("policy"):
        relabeller = yield from relabel(run, until)

        if start == settings.explored:  # SAC resets its critics here.
            seed_torch(run.streams.short("critic reset"))
            with run.logger.timing("update"):
                yield from run.agent.end_exploration(relabeller.replay)

        seed_torch(run.streams.short("own agent", start))
        if settings.data:
            yield from _only_update(run, relabeller.replay, until)
            return
        collector = Collector(run, run.streams, until)
        yield from _collect_and_update(run, collector, relabeller, until, settings.eval_every)
        collector.returns.log_stage()
        collector.finish()
    run.set_alarm("gamed", alarms.reward_hacking(*relabeller.returns()))


def evaluate(run: Run) -> Iterator[None]:
    """Log the final return and success: the means of some episodes without action noise."""
    return _evaluate(run, "final")


def _collect_and_update(
    run: Run,
    collector: Collector,
    rewarder: EntropyRewarder | Relabeller,
    until: int,
    eval_every: int = 0,
) -> Iterator[None]:
    """The inner loop: collect a chunk, give it rewards, and let the agent learn from the replay."""
    while run.step < until:
        transitions = collector.collect_chunk()
        with run.logger.timing(rewarder.phase):
            learned_rewards = rewarder.add(transitions)
        with run.logger.timing("update"):
            yield from run.agent.update(rewarder.replay, len(transitions))
        collector.record(transitions, learned_rewards)
        if eval_every and collector.has_just_passed(eval_every):
            yield from _evaluate(run, "eval")
        yield


def _only_update(run: Run, replay: Replay, until: int) -> Iterator[None]:
    """The inner loop offline, where a step is an update. A simulator is only evaluated in."""
    settings = run.settings
    periods = [_UPDATES_BETWEEN_POINTS, settings.eval_every or until, until]
    while run.step < until:
        count = min(settings.chunk_steps, *(each - run.step % each for each in periods))
        with run.logger.timing("update"):
            yield from run.agent.update(replay, count)
        run.logger.step += count
        if any(run.step % each == 0 for each in periods):
            run.log(run.agent.latest_metrics() | metrics.take_means())
        if settings.eval_every and run.step % settings.eval_every == 0:
            yield from _evaluate(run, "eval")
        yield


def _pretrain(run: Run, number: int) -> Iterator[None]:
    """Let the reward learner learn without labels, as in REED. The first round makes it."""
    if not learner_kind(run.settings).path:
        return
    is_new = run.learner is None
    run.learner = learner = run.learner or RewardModel(
        run.learner_setup(), seed=run.streams.short("reward networks")
    )
    seed_torch(run.streams.short("reed", number))
    with run.logger.timing("reward" if run.settings.reed.objective == "none" else "reed"):
        yield from learner.learn("before_round", cache(lambda: run.read_replay().unrewarded()))
        if is_new and learner.has("observe") and run.dataset:
            run.logger.warnings.append("data has no exploration, so observe() is never called")
        elif is_new and learner.has("observe"):
            for replay in play_back(run):
                yield from learner.learn("observe", replay)
                yield
    run.log(learner.latest_metrics())


def _evaluate(run: Run, name: str) -> Iterator[None]:
    if run.task == NO_SIMULATOR or not run.settings.has_policy:
        return
    policy, outcomes = run.agent.acting_policy(), []
    with run.logger.timing("load"), globals_kept(), metrics.paused():
        # A training episode may be under way, until the last step.
        rollout = run.rollout if name == "final" else run.rollout.aside()
        rollout.begin(run.task, run.settings, run.streams, 0)
    for episode in range(run.settings.eval_episodes):
        with run.logger.timing("evaluate"), globals_kept(), metrics.paused():
            outcomes.append(rollout.evaluate(policy, episode))
        yield
    log_evaluation(run.logger, name, outcomes)
