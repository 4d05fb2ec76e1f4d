"""The commands `pbrl bandit ...`, which work on a user's own ratings or comparisons."""

import json
from collections.abc import Mapping
from typing import Annotated

import typer
from typer import Option

from workers.commands.options import (
    JsonOption,
)

app = typer.Typer(
    help="Policies from your own ratings or comparisons, and how many to collect.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

DeltaOption = Annotated[float, Option(help="The chance that a bound may fail.")]
WeightsOption = Annotated[
    str | None, Option(help="As in s0=0.7,s1=0.3. Default: each state's share of the data.")
]
ActionsOption = Annotated[
    str | None, Option(help="Those of every state, as in a0,a1. Default: each state's in the file.")
]


@app.command()
def lcb(
    file: Annotated[str, typer.Argument(help="Ratings: state, action, rating.")],
    c_b: Annotated[float, Option(help="The penalty's constant. 0 is greedy.")] = 1.0,
    variance: Annotated[float | None, Option(help="Of a rating. Default: the file's.")] = None,
    delta: DeltaOption = 0.1,
    state_weights: WeightsOption = None,
    actions: ActionsOption = None,
    as_json: JsonOption = False,
) -> None:
    """The policy with the best lower confidence bounds on its ratings."""
    from orchestrator.bandit import commands

    _show_solution(commands.lcb(file, c_b, variance, delta, state_weights, actions), as_json)


@app.command()
def pmle(
    file: Annotated[str, typer.Argument(help="Comparisons: state, left, right, choice.")],
    max_reward: Annotated[float, Option(help="Rewards lie within this of 0, in logits.")] = 2.0,
    radius: Annotated[
        str | None, Option(help="Of the confidence set, or paper. Default: from --delta.")
    ] = None,
    delta: DeltaOption = 0.1,
    state_weights: WeightsOption = None,
    actions: ActionsOption = None,
    as_json: JsonOption = False,
) -> None:
    """The policy with the best worst case, over the rewards that fit its comparisons."""
    from orchestrator.bandit import commands

    _show_solution(commands.pmle(file, max_reward, radius, delta, state_weights, actions), as_json)


@app.command()
def budget(
    gap: Annotated[float, Option(help="Between two actions' rewards, which lie in 0 to 1.")] = 0.2,
    worse: Annotated[float, Option(help="The worse one's reward.")] = 0.0,
    noise: Annotated[float, Option(help="A rating's standard deviation.")] = 1.0,
    bias: Annotated[float, Option(help="People feel a reward to this power. 1 is none.")] = 1.0,
    comparison_bias: Annotated[float | None, Option(help="If comparing has another.")] = None,
    rationality: Annotated[float, Option(help="A comparison's logits for a gap of 1.")] = 1.0,
    confidence: Annotated[float, Option(help="Of picking the better action.")] = 0.95,
    rating_price: Annotated[float, Option(help="In any currency.")] = 1.0,
    comparison_price: Annotated[float, Option(help="In the same.")] = 1.0,
    as_json: JsonOption = False,
) -> None:
    """How many ratings or comparisons tell two actions apart, and which is cheaper."""
    from orchestrator.bandit import commands, text
    from orchestrator.console.display import make_console

    biases = bias, bias if comparison_bias is None else comparison_bias
    prices = rating_price, comparison_price
    found = commands.budget(gap, worse, noise, biases, rationality, confidence, prices)
    make_console().print(json.dumps(found) if as_json else text.budget(found, confidence))


def _show_solution(found: Mapping[str, object], as_json: bool) -> None:
    if as_json:
        print(json.dumps(found))
        return
    from orchestrator.bandit import text
    from orchestrator.console.display import make_console

    make_console().print(text.solution(found))
