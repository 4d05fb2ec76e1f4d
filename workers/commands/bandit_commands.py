"""The commands `pbrl bandit ...`, which work on a user's own ratings or comparisons."""

import json
from collections.abc import Mapping
from typing import Annotated

import typer
from typer import Option

from workers.commands.options import JsonOption, console_for, show

app = typer.Typer(
    help="Policies from your own ratings or comparisons, and how many to collect.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

DeltaOption = Annotated[
    float, Option(help="The delta of the penalty or the radius. A smaller one is more pessimistic.")
]
WeightsOption = Annotated[
    str | None,
    Option(help="How much each state counts, as in s0=0.7,s1=0.3. Default: its share of the data."),
]
ActionsOption = Annotated[
    str | None, Option(help="The actions of every state, as in a0,a1. Default: those in the file.")
]


@app.command()
def lcb(
    file: Annotated[str, typer.Argument(help="Ratings: state, action, rating.")],
    c_b: Annotated[float, Option(help="The penalty's constant. 0 is greedy.")] = 1.0,
    variance: Annotated[
        float | None, Option(help="A bound on a rating's variance. Default: from the file.")
    ] = None,
    delta: DeltaOption = 0.1,
    state_weights: WeightsOption = None,
    actions: ActionsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the policy with the best lower confidence bounds on its ratings.

    Example: pbrl bandit lcb ratings.csv --delta 0.05
    """
    from orchestrator.datasets.bandit import commands

    _show_solution(commands.lcb(file, c_b, variance, delta, state_weights, actions), as_json)


@app.command()
def pmle(
    file: Annotated[str, typer.Argument(help="Comparisons: state, left, right, choice.")],
    max_reward: Annotated[float, Option(help="Rewards lie within this of 0, in logits.")] = 2.0,
    radius: Annotated[
        str | None, Option(help="The confidence set's radius, or `paper`. Default: from --delta.")
    ] = None,
    delta: DeltaOption = 0.1,
    state_weights: WeightsOption = None,
    actions: ActionsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the policy with the best worst case, over the rewards that fit the comparisons.

    Example: pbrl bandit pmle comparisons.csv --max-reward 3
    """
    from orchestrator.datasets.bandit import commands

    _show_solution(commands.pmle(file, max_reward, radius, delta, state_weights, actions), as_json)


@app.command()
def budget(
    gap: Annotated[float, Option(help="The gap between two rewards, which lie in 0 to 1.")] = 0.2,
    worse: Annotated[float, Option(help="The worse one's reward.")] = 0.0,
    noise: Annotated[float, Option(help="A rating's standard deviation.")] = 1.0,
    bias: Annotated[float, Option(help="People feel a reward to this power. 1 is none.")] = 1.0,
    comparison_bias: Annotated[
        float | None, Option(help="The bias in comparing, if it differs.")
    ] = None,
    rationality: Annotated[float, Option(help="A comparison's logits for a gap of 1.")] = 1.0,
    confidence: Annotated[float, Option(help="The chance of picking the better action.")] = 0.95,
    rating_price: Annotated[float, Option(help="A rating's price, in any currency.")] = 1.0,
    comparison_price: Annotated[float, Option(help="A comparison's price.")] = 1.0,
    as_json: JsonOption = False,
) -> None:
    """Count the ratings and the comparisons that tell two actions apart, and price them.

    Example: pbrl bandit budget --gap 0.2 --noise 0.5
    """
    from orchestrator.datasets.bandit import commands, text

    biases = bias, bias if comparison_bias is None else comparison_bias
    prices = rating_price, comparison_price
    found = commands.budget(gap, worse, noise, biases, rationality, confidence, prices)
    show(as_json, found, text.budget(found, confidence))


def _show_solution(found: Mapping[str, object], as_json: bool) -> None:
    if as_json:
        print(json.dumps(found))
        return
    from orchestrator.datasets.bandit import text

    console_for(as_json).print(text.solution(found))
