// The annotator's page. An answer goes into an outbox, which is sent in order until the service
// has it; meanwhile the next pair, whose clips are already here, is on show.

import { resting } from "./endings.js";
import { element, follow } from "./teaching.js";

// No key that scrolls the page gives an answer.
const KEYS = { arrowleft: "left", arrowright: "right", e: "equal", c: "cannot_tell" };
const POLL_MS = 2000;
const PAUSE_MS = 400; // On the last frame, so that the start of a loop is plain to see.
const GUARD_MS = 250; // A double press must not answer the next pair too.
const TEN_MS = 700; // On a scale of ten, a 0 so soon after a 1 makes that a 10.
const IDLE_MS = 30000; // One who gives no sign of life for longer has left, unless the clips are long.
const SLOW = 0.33;
const MOST_REVISIONS = 20;

const $ = (id) => document.getElementById(id);
const players = [...document.querySelectorAll("#clips video")];
const answers = () => document.querySelectorAll("[data-choice]");
const inUse = (item) => players.slice(0, item.levels ? 1 : 2); // An item with levels is rated.
const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));

let videos = players;
let queue = []; // The first is on show.
let last = null;
let shown = null;
let shownAt = Infinity;
let state = null; // What the service said last.
let refusal = null;
let looping = 0;
let typedOneAt = -Infinity;
let activeAt = Infinity; // The last sign of life, while a question is in view.
let introducing = null; // The item whose introduction is on show.
let stale = false; // Whether the pairs in hand should be asked for again.
let wake = () => {};
const outbox = [];
const answered = new Set();
const SEEN = `introduced ${location.pathname}${location.search}`;
const introduced = new Set(remembered(() => JSON.parse(localStorage[SEEN])));
const topic = (item) => `${item.levels ?? "pairs"} ${item.instructions}`;
const isOpen = (item) => state.open.includes(item.ticket.split("-")[0]);
const isOver = () => state.ending && state.state !== "finished"; // That one can still change an answer.

// A browser may refuse its storage. Then the introduction comes again after a reload.
function remembered(use) {
  try {
    return use();
  } catch {
    return undefined;
  }
}

class Refused extends Error {}

async function request(path, body) {
  for (let wait = 500; ; wait = Math.min(2 * wait, 4000)) {
    try {
      const post = body && { method: "POST", body: JSON.stringify(body) };
      const options = { ...post, signal: AbortSignal.timeout(30000) };
      const response = await fetch(`${location.pathname}/${path}${location.search}`, options);
      if (response.ok) {
        const content = await (body ? response.json() : response.blob());
        if (wait > 500) notify("");
        return content;
      }
      if (response.status < 429 && response.headers.has("X-Pbrl")) {
        throw Object.assign(new Refused(await response.text()), { status: response.status });
      }
    } catch (error) {
      if (error instanceof Refused) throw error;
    }
    // After an ending the service may well be gone, and nothing is amiss.
    const kept = outbox.length ? " Keep this page open: your last answers may not be saved yet." : "";
    if (kept || !state?.ending) notify(`The service is not answering. Trying again…${kept}`);
    await sleep(wait * (0.5 + Math.random()));
  }
}

function notify(text) {
  $("notice").textContent = text;
}

function prepare(item) {
  const load = async (place) => URL.createObjectURL(await request(`clip/${item.ticket}/${place}`));
  const clips = Promise.all(inUse(item).map((_, place) => load(place)));
  clips.catch(refuse);
  return { ...item, clips, revision: 0, worked: 0 };
}

function forget(item) {
  item?.clips.then((urls) => urls.forEach(URL.revokeObjectURL), () => {});
}

function refuse(error) {
  refusal = error;
  queue = [];
  last = null;
  outbox.length = 0;
  draw();
}

// The one conversation with the service: answers first, and otherwise a look for new pairs.
async function converse() {
  let told = null; // The state that the service knows us to know. A run that has ended waits for that.
  while (!refusal) {
    if (outbox.length) {
      [state, told] = [await request("vote", outbox[0]), null];
      const { revision } = outbox.shift();
      if (!state.in_time && state.state !== "excluded") notify(tooLate(revision));
    } else if (!queue.length || stale) {
      stale = false;
      told = state?.state ?? "";
      state = await request("next", { shown: told });
    }
    if (outbox.length) continue;
    // The pair on show stays while its round is open, since the annotator may be looking at it.
    const offered = (item) => state.items.some((each) => each.ticket === item.ticket);
    const stays = (item) => !isOver() && (offered(item) || (item === shown && isOpen(item)));
    queue.filter((item) => !stays(item)).forEach(forget);
    queue = queue.filter(stays);
    for (const item of state.items) {
      const known = answered.has(item.ticket) || queue.some((q) => q.ticket === item.ticket);
      if (!known) queue.push(prepare(item));
    }
    draw();
    if (!queue.length && told !== state.state) continue;
    await new Promise((done) => {
      wake = done;
      // A participant's ending is final. Anyone else may get more rounds, or be let back in.
      if (!queue.length && !(state.ending && state.paid)) setTimeout(done, POLL_MS);
    });
  }
}

function tooLate(revision) {
  if (revision) return "That round had already closed, so your first answer stands.";
  const paid = state.paid ? " It still counts towards your share." : "";
  return `That round had already closed, so this answer is not used.${paid}`;
}

// Add the time since the last sign of life to the question on show. A hidden page adds none.
function clock() {
  const now = performance.now();
  const twoLoops = (2000 * players[0].duration) / players[0].playbackRate || 0;
  if (activeAt < now) shown.worked += Math.min(now - activeAt, Math.max(IDLE_MS, twoLoops));
  activeAt = shownAt <= now && !document.hidden ? now : Infinity;
}

// Gives whether the answer was taken.
function answer(choice) {
  if (performance.now() - shownAt < GUARD_MS) return false;
  if (!document.querySelector(`[data-choice="${choice}"]`)?.offsetParent) return false; // Not on show.
  shownAt = Infinity;
  clock();
  forget(last);
  last = queue.shift();
  send(choice, "");
  return true;
}

function send(choice, notice) {
  outbox.push({ ticket: last.ticket, choice, seconds: Math.round(last.worked) / 1000, revision: last.revision++ });
  answered.add(last.ticket);
  Object.assign(last, { choice, worked: 0 });
  typedOneAt = -Infinity;
  notify(notice);
  draw();
  wake();
}

function back() {
  if ($("back").disabled) return;
  queue.unshift(last);
  last = null;
  draw();
}

function draw() {
  if (!queue.length) introducing = null;
  else if (!introducing && !introduced.has(topic(queue[0]))) introduce(queue[0]);
  const item = introducing ? undefined : queue[0];
  $("introduction").hidden = !introducing;
  $("question").hidden = !item;
  $("rest").hidden = Boolean(queue.length);
  $("help").disabled = !item;
  $("slow").disabled = !item;
  $("back").disabled = !last || last.revision > MOST_REVISIONS || !isOpen(last) || Boolean(isOver() || introducing);
  if (state) count();
  if (item !== shown) show(item);
  if (!queue.length) rest();
  document.title = $(queue.length ? "title" : "headline").textContent;
}

function count() {
  const [done, rounds] = state.rounds;
  const areAll = state.paid || done + state.open.length >= rounds;
  const left = state.left ? `, ${state.left} ${areAll ? "to go" : "ready"}` : "";
  $("count").textContent = `${state.answered} answered${left}`;
  $("progress").value = state.owner && rounds > 1 ? done / rounds : state.answered / (state.answered + state.left || 1);
  if (state.owner) follow(queue[0]);
  else $("round").textContent = rounds > 1 ? `${done} of ${rounds} rounds done` : "";
  $("earlier").hidden = !state.earlier_code;
  $("earlier").textContent = `If you have come back for the code of an earlier study, it is ${state.earlier_code}.`;
}

async function introduce(item) {
  introducing = item;
  $("title").textContent = "What you are asked";
  $("goal").textContent = item.instructions;
  $("on-pairs").hidden = Boolean(item.levels);
  $("on-scales").hidden = !item.levels;
  $("top-level").textContent = item.levels;
  $("example").hidden = !item.example;
  if (!item.example) return;
  const clip = await request(`example/${item.ticket}`).catch(() => null);
  if (!clip || introducing !== item) return;
  const playing = { autoplay: true, loop: true, muted: true, playsInline: true, src: URL.createObjectURL(clip) };
  $("example").prepend(element("video", [], playing));
}

function begin() {
  if (!introducing) return;
  introduced.add(topic(introducing));
  remembered(() => (localStorage[SEEN] = JSON.stringify([...introduced])));
  introducing = null;
  $("example").querySelector("video")?.remove();
  stale = true; // Reading may have outlasted the leases.
  draw();
  wake();
}

function rest() {
  const nameless = refusal?.status === 422;
  const { headline, detail, code, address } =
    nameless ? { headline: "Welcome", detail: "Enter your id to begin." }
    : refusal && !state?.code ? { headline: "This page cannot go on", detail: refusal.message }
    : outbox.length ? { headline: "Saving…", detail: "" }
    : resting(state);
  Object.assign($("hand-in"), { hidden: !code, href: address ?? "" });
  $("headline").textContent = headline;
  $("detail").textContent = detail;
  $("code").hidden = !code;
  $("code").textContent = code || "";
  $("identify").hidden = !nameless;
}

function layOut(item) {
  videos = inUse(item);
  videos[0].ariaLabel = item.levels ? "Clip" : "Left clip";
  $("title").textContent = item.levels ? "How good is this?" : "Which is better?";
  $("question").classList.toggle("rating", Boolean(item.levels));
  $("scale").replaceChildren(...Array.from({ length: item.levels ?? 0 }, (_, below) => {
    const end = { 1: "Worst", [item.levels]: "Best" }[below + 1];
    const button = element("button", [below + 1, element("small", [end ?? ""])], { className: "main" });
    button.dataset.choice = below + 1;
    return button;
  }));
}

async function show(item) {
  shownAt = Infinity;
  clock();
  shown = item;
  clearTimeout(looping);
  videos.forEach((video) => video.pause());
  if (item) layOut(item);
  for (const button of answers()) {
    button.disabled = true;
    button.classList.toggle("chosen", button.dataset.choice === item?.choice);
  }
  $("clips").classList.add("loading");
  if (!item) return;
  $("instructions").textContent = item.instructions;
  const urls = await item.clips;
  if (shown !== item) return;
  // A phone may load nothing before it is told to play, so play is what is awaited.
  videos.forEach((video, place) => (video.src = urls[place]));
  const outcomes = await Promise.allSettled(videos.map((video) => video.play()));
  if (shown !== item) return;
  if (videos.some((video) => video.error)) {
    return refuse(new Error("This browser cannot play the clips, which are H.264 video."));
  }
  if (outcomes.some((each) => each.reason?.name === "NotAllowedError")) {
    notify("Tap a clip to play.");
  }
  restart();
  $("clips").classList.remove("loading");
  answers().forEach((button) => (button.disabled = false));
  shownAt = performance.now();
  clock();
}

function restart() {
  clearTimeout(looping);
  for (const video of videos) {
    video.currentTime = 0;
    video.play().catch(() => {});
  }
}

// On a scale of ten, both "0" and "1" then "0" mean 10. The 1 is sent at once, and then changed.
function type(digit) {
  if (answer(String(Number(digit) || 10)) && digit === "1" && last.levels === 10) typedOneAt = performance.now();
}

function toggleSlow() {
  const slow = $("slow").ariaPressed !== "true";
  $("slow").ariaPressed = String(slow);
  for (const video of players) video.playbackRate = video.defaultPlaybackRate = slow ? SLOW : 1;
}

for (const video of players) {
  // Each loop starts when both have ended, so they cannot drift apart.
  video.onended = () => {
    clearTimeout(looping);
    if (videos.every((each) => each.ended)) looping = setTimeout(restart, PAUSE_MS);
  };
  video.onclick = restart;
}
$("answers").onclick = (event) => answer(event.target.closest("button")?.dataset.choice);
$("slow").onclick = toggleSlow;
$("back").onclick = back;
$("begin").onclick = begin;
$("help").onclick = () => {
  introduce(queue[0]);
  draw();
};
addEventListener("keydown", (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || refusal) return;
  const key = event.key.toLowerCase();
  const action =
    key === "0" && last && performance.now() - typedOneAt < TEN_MS ? () => send("10", "You have rated that clip 10.")
    : introducing ? { enter: begin }[key]
    : shown?.levels && /^\d$/.test(key) ? () => type(key)
    : KEYS[key] ? () => answer(KEYS[key])
    : { s: toggleSlow, z: back }[key];
  if (!action) return;
  event.preventDefault();
  action();
});
// A button that kept the focus after a click would be pressed again by the space bar, which scrolls.
addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
for (const sign of ["pointermove", "pointerdown", "keydown", "wheel", "visibilitychange"]) {
  document.addEventListener(sign, clock, { passive: true });
}
addEventListener("beforeunload", (event) => outbox.length && event.preventDefault());

converse().catch(refuse);
