"""The rules that hold between settings."""

from collections.abc import Iterable, Iterator, Mapping

from orchestrator.errors import BadInput, did_you_mean, quoted
from orchestrator.plan import sharing
from orchestrator.plan.spec import Spec, applies, flatten
from pbrl.settings import Settings

MOST_VOTES = 100_000

_MOST_WITH_TASTE = 100_000  # Each annotator has one for each of n / 2 actions.
_RATERS = ("oracle", "noisy", "biased")
_WHOLE_DECISIONS = (
    "steps",
    "episode_steps",
    "checkpoint_steps",
    "explore.random_steps",
    "explore.entropy_steps",
)
_WHOLE_DECISIONS_IN_ROUNDS = ("rounds.every", "rounds.segment_steps")


def check(settings: Settings, context: str, bandit: bool) -> None:
    if problem := next(_as_bandit(settings) if bandit else _problems(settings), None):
        raise BadInput(problem + context)


def check_kind(keys: Iterable[str], shared: Mapping[str, object], bandit: bool) -> None:
    """Refuses a setting that would silently do nothing."""
    unused = [key for key in sorted(keys) if not applies(key, bandit)]
    for key in unused + [key for key in ("share_start", "reuse") if bandit and shared.get(key)]:
        if bandit:
            raise BadInput(
                f"{key}: is for control tasks; a bandit has feedback, bandit and mixture"
            )
        raise BadInput(f"{key}: is for bandits; start from the preset bandit")


def check_sharing(spec: Spec) -> None:
    if spec.reuse and not spec.share_start:
        raise BadInput("reuse: takes over a shared start; set share_start to true")
    if spec.reuse == spec.name:
        raise BadInput("reuse: names this experiment; give this one another --name")
    for name, settings in spec.conditions.items():
        if not (match := settings.rounds.match) or settings.labeller == "none":
            continue
        where, other = f"conditions.{name}.rounds.match", spec.conditions.get(match)
        if not other:
            hint = did_you_mean(match, spec.conditions)
            raise BadInput(f"{where}: no condition {quoted(match)}{hint}")
        if settings.has_votes or other.rounds.match or other.labeller == "none":
            raise BadInput(f"{where}: is for a teacher, and names a labeller that matches no other")
        if not spec.share_start:
            raise BadInput(f"{where}: needs the same pairs in both; set share_start to true")
        if unlike := sharing.differences(other, settings, labels=False):
            raise BadInput(f"{where}: needs the same pairs in both, but for {', '.join(unlike)}")


def _problems(settings: Settings) -> Iterator[str]:
    flat, rounds, start = flatten(settings), settings.rounds, settings.explore.steps
    asks = settings.labeller != "none"
    if asks and rounds.segment_steps > settings.episode_steps:
        yield (
            f"rounds.segment_steps: a segment of {rounds.segment_steps:,} steps is longer than "
            f"an episode (episode_steps is {settings.episode_steps:,})"
        )
    for key in _WHOLE_DECISIONS + (_WHOLE_DECISIONS_IN_ROUNDS if asks else ()):
        if flat[key] % settings.action_repeat:
            yield f"{key}: {flat[key]} is no multiple of action_repeat ({settings.action_repeat})"
    if settings.steps <= start:
        yield (
            f"steps: {settings.steps:,} leaves nothing after exploration, which takes {start:,} "
            "(explore.random_steps + explore.entropy_steps)"
        )
    if settings.sac.replay_steps < start:
        yield f"sac.replay_steps: must hold at least the {start:,} steps of exploration"
    if not asks:
        return
    if (last := settings.round_steps[-1]) >= settings.steps:
        fitting = len(range(start, settings.steps, rounds.every))
        yield (
            f"rounds.count: round {rounds.count} would open at step {last:,}, but training ends at "
            f"step {settings.steps:,}; lower rounds.count to {fitting}, lower rounds.every, "
            "or raise steps"
        )
    if start < 2 * rounds.segment_steps:
        yield (
            f"rounds.segment_steps: the {start:,} steps of exploration must hold two segments; "
            "shorten the segments or raise explore.random_steps"
        )
    if settings.reward.network and settings.reed.objective != "none":
        yield "reward.network: REED has a network of its own; set reed.objective to none"
    if settings.rating.top <= settings.rating.bottom:
        yield f"rating.top: must be above rating.bottom ({settings.rating.bottom:g})"
    if settings.reward.bonus and settings.reward.members < 2:
        yield "reward.bonus: is the spread of the members; set reward.members to 2 or more"
    if settings.rates:
        yield from _with_ratings(settings)
    votes = settings.votes_per_pair
    if settings.labeller == "simulated-crowd" and votes > settings.crowd.annotators:
        yield f"votes_per_pair: {votes} is more than crowd.annotators"
    if settings.has_votes and votes * rounds.pairs > MOST_VOTES:
        yield f"votes_per_pair: times rounds.pairs, it is above the limit of {MOST_VOTES:,} a round"
    if settings.has_votes and settings.aggregation == "dawid-skene" and votes < 3:
        yield "aggregation: dawid-skene compares annotators; set votes_per_pair to 3 or more"
    if rounds.labels is not None and rounds.labels > rounds.pairs:
        yield f"rounds.labels: {rounds.labels} is more than the {rounds.pairs} of rounds.pairs"
    if rounds.pick != "random" and not (settings.has_votes and votes > 1 and rounds.labels):
        yield "rounds.pick: needs a crowd, votes_per_pair above 1, and rounds.labels"


def _as_bandit(settings: Settings) -> Iterator[str]:
    bandit, first = settings.bandit, settings.bandit.instance == "theorem-1"
    if bandit.noise_degree % 2 == 0:
        yield "bandit.noise_degree: must be odd, so that the noise favours no direction"
    if first and not settings.rates:
        yield "bandit.instance: theorem-1 has too many actions to compare; set feedback to rating"
    if first and settings.mixture.taste and bandit.n[-1] > _MOST_WITH_TASTE:
        yield f"mixture.taste: with theorem-1, bandit.n may be up to {_MOST_WITH_TASTE:,}"
    if bandit.instance == "theorem-2" and not bandit.noise:
        yield "bandit.noise: sets the gap of theorem-2, so it must be above 0"


def _with_ratings(settings: Settings) -> Iterator[str]:
    if settings.needs_reward and settings.labeller not in (*_RATERS, "simulated-crowd"):
        yield (
            f"labeller: {settings.labeller} only compares; ratings come from "
            f"{', '.join(_RATERS)}, human or simulated-crowd"
        )
    if settings.teacher.noise_degree % 2 == 0:
        yield "teacher.noise_degree: must be odd, so that the noise favours no direction"
    if settings.rounds.query == "entropy":
        yield "rounds.query: entropy is of a comparison; for ratings, use disagreement or uniform"
    for key in ("crops", "unlabelled", "smoothing"):
        if getattr(settings.reward, key):
            yield f"reward.{key}: is for pairs; set it to 0 for ratings"
    if settings.rounds.pick != "random":
        yield "rounds.pick: ranks pairs by their agreement, which a rating does not have"
    if settings.aggregation == "dawid-skene":
        yield "aggregation: dawid-skene is for pairs; a segment's label is its mean rating"
