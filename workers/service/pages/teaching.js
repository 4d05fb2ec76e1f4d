// What the owner's answers have taught a run, on both of the owner's pages. All goes in as text.

const POLL_MS = 3000;
const PAUSE_MS = 400;

const $ = (id) => document.getElementById(id);
let run = 0;
let question = null; // The one on show, if this is the labelling page.
let lesson = null;
let drawn = "";
let looping = 0;
let wake = null;
const films = new Map(); // The address of each that is on show, by its name.

export function element(tag, children, properties) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Show the run that this question is of, or without one, go on with the same run.
export function follow(item) {
  question = item;
  if (!wake) watch();
  choose(item?.place?.run ?? run);
}

function choose(wanted) {
  if (wanted !== run) {
    run = wanted;
    lesson = null;
    wake();
  }
  draw();
}

async function get(path) {
  const response = await fetch(`${location.pathname}/${path}`);
  if (!response.ok) throw new Error(path);
  return response;
}

async function watch() {
  wake = () => {};
  for (;;) {
    const asked = run;
    // Asking is what has a policy filmed, so a page that nobody sees does not ask.
    const found = document.hidden ? null : await load().catch(() => null);
    if (asked !== run) continue;
    if (found) [lesson, run] = [found, found.run];
    draw();
    await new Promise((done) => setTimeout((wake = done), POLL_MS));
  }
}

async function load() {
  const found = await (await get(`teaching/${run}`)).json();
  for (const { film } of found.policies) {
    if (film && !films.has(film)) films.set(film, URL.createObjectURL(await (await get(`film/${film}`)).blob()));
  }
  return found;
}

function draw() {
  // A question without a place is of the blind round, in which nothing may tell the policies apart.
  const blind = question ? !question.place : lesson?.judging;
  const place = question?.place ?? lesson?.place;
  $("round").textContent = blind ? "Final judging" : place ? `Round ${place.round} of ${place.rounds}` : "";
  const shown = blind || !lesson?.reward.length ? null : lesson;
  $("teaching").hidden = !shown;
  const content = JSON.stringify(shown && [shown.run, shown.runs, shown.policies, shown.reward]);
  if (content === drawn) return;
  drawn = content;
  if (!shown) return $("teaching").replaceChildren();
  $("teaching").replaceChildren(
    element("h2", ["What the answers have taught ", ...chooser(shown.runs)]),
    element("div", shown.policies.map(figure), { className: "policies" }),
    ...shown.reward.map((sentence) => element("p", [sentence])),
  );
  restart();
  for (const [film, address] of films) {
    if (shown.policies.some((each) => each.film === film)) continue;
    URL.revokeObjectURL(address);
    films.delete(film);
  }
}

function chooser(runs) {
  if (Object.keys(runs).length < 2) return [];
  if ($("question")) return [runs[run]]; // That page follows its questions.
  const options = Object.entries(runs).map(([place, name]) => new Option(name, place, false, Number(place) === run));
  return [element("select", options, { ariaLabel: "Run", onchange: ({ target }) => choose(Number(target.value)) })];
}

function figure({ step, film, failure }, place) {
  const picture = film
    ? element("video", [], { src: films.get(film), muted: true, playsInline: true, onended: ended, onclick: restart })
    : element("p", [failure ? `No video: ${failure}` : "Filming…"], { className: "hint" });
  const caption = `${place ? "Latest" : "First"} policy, step ${step.toLocaleString("en")}`;
  return element("figure", [picture, element("figcaption", [caption], { className: "hint" })]);
}

const videos = () => [...$("teaching").querySelectorAll("video")];

function ended() {
  if (videos().every((each) => each.ended)) looping = setTimeout(restart, PAUSE_MS);
}

function restart() {
  clearTimeout(looping);
  for (const video of videos()) {
    video.currentTime = 0;
    video.play().catch(() => {});
  }
}
