"""What the pages do with keys, time, lost replies and small screens, and what the owner sees."""

import re

from playwright.sync_api import expect

from orchestrator.lifecycle.submission import submit
from tests.commands import until
from tests.labelling import HUMAN, Person, cast, go_on, link, opened_copy, the_round
from tests.support import tiny_spec
from tests.workers.browser.test_pages import PLAYING, answered, begun, ready
from tests.workers.service.test_participants import ONE_VOTE, overview
from tests.workers.service.test_teaching import filmed, taught  # noqa: F401
from workers.service import films, sealing
from workers.service.leases import Presence

SMALL = {"viewport": {"width": 375, "height": 600}}
LATER = """(seconds) => {
    const now = performance.now.bind(performance);
    performance.now = () => now() + 1000 * seconds;
}"""
HIDE = """(hidden) => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""
COVERED = """(cells) => cells.filter((cell) => {
    cell.scrollIntoView({ block: "center" });
    const box = cell.getBoundingClientRect();
    const seen = (x) => cell.contains(document.elementFromPoint(x, box.top + box.height / 2));
    return scrollX || !seen(box.left + 2) || !seen(box.right - 2);
}).map((cell) => cell.textContent)"""


def test_scrolling_gives_no_answer_and_time_away_is_no_work(serve, visit):
    experiment = serve()
    page = visit(link(experiment, "a"), viewport={"width": 375, "height": 300})
    expect(page.locator("#begin")).to_be_in_viewport(ratio=1)
    ready(begun(page))
    page.evaluate(LATER, 600)
    page.click("[data-choice=left]")
    answered(page, 1)
    ready(page)
    page.evaluate("scrollTo(0, 0)")
    page.keyboard.press("ArrowDown")
    until(lambda: page.evaluate("scrollY"))
    page.keyboard.press("Space")
    page.keyboard.press("ArrowUp")
    page.evaluate(HIDE, True)
    page.evaluate(LATER, 10_000)
    page.evaluate(HIDE, False)
    for _ in range(20):  # Someone who is there may take as long as they like.
        page.evaluate(LATER, 20)
        page.keyboard.press("Shift")
    page.keyboard.press("c")
    answered(page, 2)
    first, second = sorted(the_round(experiment).raw, key=lambda vote: vote.time)
    assert second.choice == "cannot_tell"
    assert 30 <= first.seconds < 300 and 400 <= second.seconds < 10_000


def test_a_last_answer_whose_reply_is_lost_until_after_the_seal_gives_the_code(serve, redis, visit):
    experiment = serve(ONE_VOTE, "rounds.count=1")
    page = visit(link(experiment, "crowd", "crowd", code="C0DE", pairs=1) + "?PROLIFIC_PID=p")
    page.route("**/vote?*", lambda route: route.fetch() and route.abort())
    ready(begun(page))
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#notice")).to_contain_text("Keep this page open")
    sealing.close(experiment)
    presence = Presence(redis, experiment.id)
    assert presence.expected()[1] > 1000  # A run that has ended would go on serving.
    page.unroute_all(behavior="wait")
    expect(page.locator("#code")).to_have_text("C0DE")
    expect(page.locator("#notice")).to_be_hidden()
    until(lambda: page.wait_for_timeout(20) or not presence.expected()[0])


def test_a_tab_that_is_all_done_can_go_back_and_wakes_when_rounds_are_added(serve, visit):
    experiment = serve(ONE_VOTE, "rounds.count=1")
    cast(experiment, ["left"] * 3, "sheet")
    overview(experiment)
    page = begun(visit(link(experiment, "a")))
    for key in ("e", "c"):
        ready(page)
        page.keyboard.press(key)
        expect(page.locator("#headline")).to_have_text("All done. Thank you!")
        page.keyboard.press("z" if key == "e" else "Shift")
    assert the_round(experiment).tally(()).counted[-1].choice == "cannot_tell"
    serve.stop()
    spec = tiny_spec(*HUMAN, ONE_VOTE, "rounds.count=1", "seeds=0-1")
    serve(experiment=go_on(submit(experiment.store, spec, extend=True)))
    expect(page.locator("#count")).to_have_text("1 answered, 4 to go")


def test_the_owner_sees_the_first_policy_beside_the_latest(serve, visit, tmp_path, monkeypatch):
    monkeypatch.setattr(films, "_NICENESS", 0)  # Or they would starve beside the other tests.
    experiment = serve(experiment=taught(tmp_path))
    invited = visit(link(experiment, "b"))
    expect(invited.locator("#round")).to_have_text("1 of 2 rounds done")
    page = begun(visit(link(experiment, "owner")))
    expect(page.locator("#round")).to_have_text("Round 2 of 2")
    expect(page.locator("#teaching video")).to_have_count(2)
    assert min(page.evaluate(PLAYING.replace("#clips", "#teaching"))) > 50
    expect(page.locator("#teaching")).to_contain_text(re.compile("step 40.*step 80.*4 labels"))
    for part in ("#answers", "#teaching"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    expect(invited.locator("#teaching")).to_be_empty()


def test_the_overview_hides_no_figure_and_keeps_them_after_the_seal(serve, visit, monkeypatch):
    monkeypatch.setattr(films.Films, "want", lambda *_: None)
    experiment = serve()
    crowd = link(experiment, "crowd", "crowd", code="C1A2B3C4")
    for name in ("5f1e2d3c4b5a69780f1e2d3c", "6a1e2d3c4b5a69780f1e2d3c"):
        Person(crowd, name).work(lambda _: "equal")
    page = visit(link(experiment, "owner", "overview"))
    page.evaluate("document.body.style.fontFamily = 'DejaVu Sans'")
    agreement = page.locator("#annotators td[data-heading='Agrees with others']")
    expect(agreement).to_have_text(["100%"] * 2)
    for width in (375, 800, 1030, 1280):
        page.set_viewport_size({"width": width, "height": 600})
        assert page.locator("td:visible").evaluate_all(COVERED) == []
        assert page.evaluate("document.documentElement.scrollWidth") == width
    page.on("dialog", lambda question: question.accept())
    page.click("text=Seal now")
    expect(page.locator("#rounds")).to_have_text("None is open.")
    expect(agreement).to_have_text(["100%"] * 2)


def test_the_exported_page_asks_what_is_needed_scrolls_and_keeps_clips_together(
    visit, pbrl, tmp_path
):
    experiment = opened_copy(tmp_path / "pbrl-runs", ONE_VOTE)
    cast(experiment, ["left"], "a")
    pbrl("label", "export", "tiny", "--out=out")
    page = visit((tmp_path / "out/index.html").as_uri(), **SMALL)
    page.fill("#name", "b")
    expect(page.locator("legend")).to_have_text(
        [the_round(experiment).pair_id(n) for n in (1, 2, 3)]
    )
    pair = page.locator("fieldset").first
    pair.get_by_label("left").check()
    page.evaluate("scrollTo(0, 0)")
    page.keyboard.press("ArrowDown")
    expect(pair.get_by_label("left")).to_be_checked()
    assert page.evaluate("scrollY") > 0

    # One clip falls far behind, and the other does not begin again without it.
    pair.scroll_into_view_if_needed()
    pair.evaluate("""(pair) => {
        const [left, right] = pair.querySelectorAll("video");
        window.ends = [0, 0];
        right.playbackRate = 0.2;
        [left, right].forEach((video, at) => video.addEventListener("ended", () => ends[at]++));
    }""")
    page.wait_for_function("ends[1] >= 3")
    left, right = page.evaluate("ends")
    assert abs(left - right) <= 1


def test_the_owner_sees_no_policy_once_only_the_blind_round_is_left(serve, visit, filmed):  # noqa: F811
    experiment = serve(ONE_VOTE, "rounds.count=1", "judging.pairs=2")
    page = begun(visit(link(experiment, "owner")))
    watching = visit(link(experiment, "owner", "overview"))
    for each in (page, watching):
        expect(each.locator("#teaching video")).to_have_count(1)
    for count in range(1, 5):
        ready(page)
        page.keyboard.press("ArrowLeft")
        answered(page, count)
    sealing.close(experiment)
    overview(experiment)
    assert Person(link(experiment, "owner")).ask("teaching/0")["policies"] == []
    go_on(experiment)
    ready(page)
    for each in (page, watching):
        expect(each.locator("#round")).to_have_text("Final judging")
        expect(each.locator("#teaching")).to_be_empty()
    expect(watching.locator("#rounds td").first).to_have_text("the judging of cartpole-swingup")
    assert len(filmed) == 1
