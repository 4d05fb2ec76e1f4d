"""The annotator's and the owner's pages, in Chromium."""

import re

import numpy as np
from playwright.sync_api import expect

from orchestrator.labelling.rounds import read_rounds
from tests.commands import until
from tests.labelling import cast, link, opened_copy, returns_by_clip, table, the_round
from tests.support import stages
from workers.service import sealing

PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}
SHOWN = """() => Promise.all([...document.querySelectorAll("#clips video")].map(
    async (video) => new Uint8Array(await blobs[video.src].arrayBuffer()).join()))"""
# For each video, once it is under way: the range of its pixels' red.
PLAYING = """() => Promise.all([...document.querySelectorAll("#clips video")].map(async (video) => {
    while (video.paused || !video.currentTime) await new Promise((go) => setTimeout(go, 10));
    const pen = new OffscreenCanvas(64, 64).getContext("2d");
    pen.drawImage(video, 0, 0, 64, 64);
    const red = pen.getImageData(0, 0, 64, 64).data.filter((_, index) => index % 4 === 0);
    return Math.max(...red) - Math.min(...red);
}))"""
# With no time between the keys, however busy the machine is.
TYPE = (
    """(keys) => [...keys].forEach((key) => dispatchEvent(new KeyboardEvent("keydown", { key })))"""
)


def ready(*pages):
    for page in pages:
        expect(page.locator("[data-choice=left]:visible")).to_be_enabled()
    page.wait_for_timeout(300)  # The page ignores what may be a double press.


def begun(page):
    """Past the introduction."""
    page.click("#begin")
    return page


def answered(page, count):
    expect(page.locator("#count")).to_have_text(re.compile(f"^{count} answered"))


def test_smoke_human_is_labelled_through_both_rounds_and_training_finishes(shell, visit):
    small = ("--set=rounds.pairs=3", "--set=page={check_every: 0, clip_size: 64}", "--seeds=0")
    coordinator = shell.start("run", "smoke-human", *small, "--executor=inline")
    experiment, values = shell.experiment("smoke-human"), {}
    printed = until(lambda: re.search(r"Label at: (\S+)", coordinator.out()))[1]
    invited = shell.json("label", "invite", "smoke-human", "b", "c")["links"]
    pages = [visit(printed), visit(invited[0]["url"]), visit(invited[1]["url"], **PHONE)]
    pages = list(map(begun, pages))
    for count in range(1, 7):  # Two rounds of three pairs.
        ready(*pages)
        for page in pages:
            assert min(page.evaluate(PLAYING)) > 100
            clips = [bytes(map(int, clip.split(","))) for clip in page.evaluate(SHOWN)]
            values |= {} if clips[0] in values else returns_by_clip(experiment)
            left, right = (values[clip] for clip in clips)
            choice = "left" if left > right else "right" if right > left else "equal"
            if page is pages[2]:
                page.tap(f"[data-choice={choice}]")
            else:
                page.keyboard.press("e" if choice == "equal" else "Arrow" + choice.title())
            answered(page, count)
    assert "smoke-human: done" in shell.finish(coordinator)
    swapped = 0
    for stage in stages(experiment, "label"):
        returns = table(experiment, stage.parents[0], "pairs")["true_reward/walker-walk"].sum(-1)
        oracle = 0.5 + np.sign(returns[:3, 0] - returns[:3, 1]) / 2
        assert table(experiment, stage.id, "labels")["label"][:3].tolist() == oracle.tolist()
        votes = table(experiment, stage.id, "votes")
        assert (votes["seconds"] > 0.25).all()
        swapped += votes["swapped"].sum()
    assert 0 < swapped < 18


def serving(shell, *changes):
    experiment = opened_copy(shell.store, *changes)
    service = shell.start("label", "serve", "tiny")
    until(lambda: "Ctrl-C" in service.out())
    return experiment, service


def test_an_annotator_slows_down_goes_back_outlasts_an_outage_and_rests(shell, visit):
    experiment, service = serving(shell)
    page = begun(visit(link(experiment, "a"), **PHONE))
    page.reload()  # The introduction comes only once.
    ready(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("#back").bounding_box()["y"] < 600  # All in view, with no scrolling.
    page.keyboard.press("s")
    assert page.locator("video").evaluate_all("all => all.map(v => v.playbackRate)") == [0.33] * 2
    first = page.evaluate(SHOWN)
    page.keyboard.press("c")
    answered(page, 1)
    page.keyboard.press("z")
    ready(page)
    assert page.evaluate(SHOWN) == first
    page.keyboard.press("e")
    until(lambda: len(the_round(experiment).raw) == 2)

    ready(page)
    service.kill()
    page.keyboard.press("e")
    expect(page.locator("#notice")).to_contain_text("may not be saved yet")
    expect(page.locator("#notice")).to_be_in_viewport(ratio=1)
    shell.start("label", "serve", "tiny")
    for count in (2, 3):
        answered(page, count)
        ready(page)
        page.keyboard.press("e")
    expect(page.locator("#headline")).to_have_text("Nothing to label now")
    assert [vote.choice for vote in the_round(experiment).tally(()).counted] == ["equal"] * 4


def test_single_clips_are_rated_by_key_and_by_touch_beside_pairs(shell, visit):
    both = "conditions={rated: {feedback: rating, rating.levels: 10}, compared: {}}"
    experiment, _ = serving(shell, both, "rounds.pairs=3")
    page = begun(visit(link(experiment, "a"), **PHONE))
    typed = (lambda: page.evaluate(TYPE, "10"), lambda: page.keyboard.press("1"))
    for count, answer in enumerate((*typed, lambda: page.tap("[data-choice='3']"))):
        expect(page.locator("#scale button:enabled")).to_have_count(10)
        expect(page.locator("video:visible")).to_have_count(1)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.locator("#back").bounding_box()["y"] < 600
        assert page.locator("#scale button").first.bounding_box()["width"] >= 44
        expect(page.locator("#scale small:not(:empty)").locator("..")).to_have_text(
            ["1Worst", "10Best"]
        )
        page.wait_for_timeout(300)
        page.keyboard.press("ArrowLeft")  # It is no answer to this question.
        answer()
        answered(page, count + 1)
    ready(begun(page))  # Pairs have an introduction of their own.
    assert min(page.evaluate(PLAYING)) > 50
    page.keyboard.press("3")
    page.keyboard.press("e")
    answered(page, 4)
    counted = [each.tally(()).counted for each in read_rounds(experiment)]
    assert [sorted(vote.choice for vote in each) for each in counted] == [
        ["1", "10", "3"],
        ["equal"],
    ]


def test_instructions_and_names_stay_text_and_the_owner_excludes_and_seals(shell, visit):
    text, name = "<img src=x onerror=alert(1)> & <b>so</b>", "<i>5f1e2d3c4b5a6978f0e1d</i>"
    experiment, service = serving(shell, f"instructions={text}")
    page = visit(link(experiment, "crowd", "crowd", code="<u>1</u>", pairs=1))
    page.fill("input", name)  # The link came without a participant's id.
    page.click("text=Start")
    ready(begun(page))
    expect(page.locator("#instructions")).to_have_text(text)
    page.click("[data-choice=left]")
    expect(page.locator("#code")).to_have_text("<u>1</u>")

    assert page.locator("#hand-in").get_attribute("href").endswith("complete?cc=%3Cu%3E1%3C%2Fu%3E")

    owner, asked = visit(link(experiment, "owner", "overview"), **PHONE), []
    owner.on("dialog", lambda question: asked.append(question.message) or question.accept())
    expect(owner.locator("#annotators td").first).to_have_text(f"prolific:{name}")
    assert page.locator("img, #instructions *, u").count() == owner.locator("i").count() == 0
    owner.locator("#annotators").scroll_into_view_if_needed()
    for cell in (owner.locator("#annotators td").first, owner.locator("#annotators button")):
        expect(cell).to_be_in_viewport(ratio=0.99)
    for button, missing in (("Exclude", "12"), ("Include", "11")):
        owner.get_by_role("button", name=button).click()
        expect(owner.locator("#rounds td").nth(3)).to_have_text(missing)
    owner.click("text=Seal now")
    expect(owner.locator("#summary")).to_contain_text("1 of 2 rounds sealed")
    expect(owner.locator("#annotators td").nth(4)).to_have_text("<u>1</u>")
    service.kill()
    service.wait()
    owner.get_by_role("button", name="Exclude").click()
    until(lambda: owner.wait_for_timeout(50) or len(asked) == 4)
    assert asked[0].startswith("Exclude prolific:<i>") and "was not done" in asked[3]


def test_a_closed_round_offers_no_more_and_each_ending_is_told(shell, visit, tmp_path):
    clip = the_round(opened_copy(tmp_path / "other")).clip(0, "left")
    (tmp_path / "Goal.mp4").write_bytes(clip)
    experiment, _ = serving(shell, f"page.example={tmp_path}/Goal.mp4", "rounds.count=1")
    crowd = link(experiment, "crowd", "crowd", code="C0DE", return_code="BACK")
    page = visit(f"{crowd}?PROLIFIC_PID=slow")
    expect(page.locator("#introduction")).to_contain_text("They are equal")
    expect(page.locator("#example video")).to_have_js_property("paused", False)
    assert bytes(map(int, page.evaluate(SHOWN.replace("#clips", "#example"))[0].split(","))) == clip
    ready(begun(page))
    cast(experiment, ["left"] * 4, "sheet")
    sealing.close(experiment)
    page.keyboard.press("e")
    expect(page.locator("#notice")).to_contain_text("not used. It still counts towards your share")
    expect(page.locator("#code")).to_have_text("C0DE")
    expect(page.locator("#question")).to_be_hidden()
    expect(page.locator("#back")).to_be_disabled()

    page.goto(f"{crowd}?PROLIFIC_PID=late")
    expect(page.locator("#headline")).to_have_text("This study is full")
    expect(page.locator("#code")).to_have_text("BACK")


def test_the_exported_page_takes_answers_with_no_server(visit, pbrl, tmp_path):
    both = "conditions={rated: {feedback: rating}, compared: {}}"
    experiment = opened_copy(tmp_path / "pbrl-runs", both)
    pbrl("label", "export", "tiny", "--out=out")
    page, name = visit((tmp_path / "out/index.html").as_uri()), '=Zoë "Z", jr'
    page.fill("#name", name)
    page.locator("fieldset").nth(1).get_by_label("4").check()
    page.locator("fieldset").nth(6).get_by_label("left").check()
    page.locator("fieldset").nth(6).get_by_label("cannot tell").check()
    page.goto("about:blank")
    page.goto((tmp_path / "out/index.html").as_uri())
    page.fill("#name", name)
    expect(page.locator("#count")).to_have_text("2 of 8 answered")
    with page.expect_download() as saving:
        page.click("text=Save my answers")
    assert pbrl("label", "import", "tiny", saving.value.path())[0] == 0
    votes = [
        [(v.pair, v.annotator, v.choice) for v in each.raw] for each in read_rounds(experiment)
    ]
    assert votes == [[(1, name, "4")], [(2, name, "cannot_tell")]]


def test_people_who_share_the_exported_page_each_keep_their_own_answers(visit, pbrl, tmp_path):
    experiment = opened_copy(tmp_path / "pbrl-runs")
    pbrl("label", "export", "tiny", "--out=out")
    page = visit((tmp_path / "out/index.html").as_uri())
    pairs = page.locator("fieldset")

    def begin(name, count):
        page.fill("#name", name)
        expect(page.locator("#count")).to_have_text(f"{count} of 4 answered")

    def hand_in():
        with page.expect_download() as saving:
            page.click("text=Save my answers")
        assert pbrl("label", "import", "tiny", saving.value.path())[0] == 0

    begin("Ann", 0)
    pairs.nth(0).get_by_label("left").check()
    pairs.nth(1).get_by_label("left").check()
    begin("Bo", 0)  # At the page that Ann has left open.
    expect(page.locator("button")).to_be_disabled()  # So Enter after a name saves no empty file.
    pairs.nth(0).get_by_label("right").check()
    hand_in()
    page.reload()
    expect(page.locator("#name")).to_have_value("")
    expect(page.locator(":checked")).to_have_count(0)
    expect(pairs.nth(0).get_by_label("left")).to_be_disabled()
    begin("ann ", 2)
    hand_in()
    assert {(v.annotator, v.pair, v.choice) for v in the_round(experiment).raw} == {
        ("Bo", 0, "right"),
        ("ann", 0, "left"),
        ("ann", 1, "left"),
    }
