"""What a command does around the labelling service: choosing its address and giving its links."""

import signal
import time
from contextlib import closing, suppress

from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.locks import changing
from orchestrator.experiments.sessions import CoordinatorSession
from orchestrator.labelling import annotators
from orchestrator.lifecycle.forecast import votes_needed
from orchestrator.store.schemas import LinkKind
from orchestrator.system import live, processes
from orchestrator.system.terminal import Say, counted, duration
from pbrl.labellers import labeller_of
from workers.commands.briefing import command
from workers.service import address
from workers.service.leases import Presence

_OWNER_LINKS: dict[LinkKind, str] = {
    "personal": "Label at",
    "overview": "Watch the votes at",
}

_UNREMARKABLE_SECONDS = 10


def serve(
    experiment: Experiment, say: Say, host: str | None, port: int | None, url: str | None
) -> None:
    """Take votes until interrupted, whether or not anything is training."""
    from workers.service.server import Service  # Not every coordinator needs a web server.

    live.require_server()
    chosen = choose_address(experiment, say, host, port, url)
    with suppress(KeyboardInterrupt), processes.interruptible(), live.server() as redis:
        assert redis
        with closing(Service(experiment, redis)) as service:
            announce(experiment, chosen, say)
            if service.standing_by:
                say("Another process is serving these; this one takes over when it stops.")
            say("Ctrl-C stops it; every vote is in the store already.")
            while True:
                signal.pause()


def linger(session: CoordinatorSession, redis: str, say: Say) -> None:
    """Wait, with the service still up, for those who are at work or may come back for a code."""
    presence, has_said = Presence(redis, session.experiment.id), False
    with suppress(KeyboardInterrupt, *live.outages()):
        while not session.stop_request():
            people, seconds = presence.expected()
            if not people:
                return
            if seconds > _UNREMARKABLE_SECONDS and not has_said:
                has_said = True
                serve_command = command(session.experiment, "label serve")
                say(
                    f"Training has ended. The page stays up for {counted(people, 'annotator')} "
                    f"still at work, for {duration(seconds)} at most. Ctrl-C ends it; "
                    f"`{serve_command}` gives out codes at any later time."
                )
            session.renew_if_due()
            time.sleep(0.5)


def choose_address(
    experiment: Experiment, say: Say, host: str | None, port: int | None, url: str | None
) -> address.Address:
    """Record the service's address, with a warning if that shuts other machines out."""
    before = address.recorded(experiment)
    with changing(experiment):
        chosen = address.choose(experiment, host, port, url)
        address.record(experiment, chosen)
    if not host and before.host != chosen.host:
        say(
            "warning: other machines can no longer reach their links. For that, first start: "
            f"{command(experiment, 'label serve')} --host {before.host}"
        )
    return chosen


def announce(experiment: Experiment, where: address.Address, say: Say) -> None:
    """Give the owner's own links, and say how much labelling there is to do."""
    for kind, text in _OWNER_LINKS.items():
        (link,) = annotators.invite(experiment, kind, [annotators.OWNER])
        say(f"{text}: {link.url(where.url)}")
    say(f"Its rounds take {votes_needed(experiment, of_people=True):,} votes in all.")
    people = max(
        each.votes_per_pair
        for each in experiment.spec.all_settings()
        if labeller_of(each).is_waited_for
    )
    if people > 1:
        say(f"Each pair needs up to {people} people. `pbrl label invite` makes their links.")
