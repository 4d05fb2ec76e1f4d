// The owner's page. Names come from strangers, so they go in as text nodes only.

import { element, follow } from "./teaching.js";

const $ = (id) => document.getElementById(id);
const fixed = (value, digits) => value?.toFixed(digits) ?? "–";
const percent = (value) => (value == null ? "–" : `${Math.round(100 * value)}%`);
const minutes = (seconds) => (seconds < 90 ? `${Math.round(seconds)} s` : `${Math.round(seconds / 60)} min`);
let drawn = "";

// On a narrow screen a row is a card, in which each cell has its column's heading.
function row(table, cells, className = "") {
  const headings = $(table).parentElement.querySelectorAll("th");
  const cell = (content, place) => {
    const made = element("td", [content]);
    made.dataset.heading = headings[place].textContent;
    made.classList.toggle("blank", content === "–");
    return made;
  };
  return element("tr", cells.map(cell), { className });
}

const button = (text, onclick) => element("button", [text], { onclick });

function bars({ votes_by_pair: counts, votes_per_pair: quota }) {
  const title = `${Math.min(...counts)} to ${Math.max(...counts)} of ${quota}`;
  const canvas = element("canvas", [title], { width: counts.length, height: 24, title });
  const pen = Object.assign(canvas.getContext("2d"), { fillStyle: "#3b82d6" });
  counts.forEach((count, pair) => pen.fillRect(pair, 24, 1, (-24 * count) / quota));
  return element("span", [canvas, ` ${title}`]);
}

function seal({ run, round, name, missing }) {
  const question = `Seal ${name} with ${missing} votes missing? This is final.`;
  if (confirm(question)) ask("close", { run, round });
}

function exclude({ annotator, excluded }) {
  const question = `Exclude ${annotator}? Their votes in open rounds stop counting, and their page ends.`;
  if (excluded || confirm(question)) ask("exclude", { annotator, excluded: !excluded });
}

function person(totals, figures) {
  const scales = Object.entries(figures?.mean_rating_by_scale ?? {});
  return row("annotators", [
    totals.annotator, totals.answers, minutes(totals.seconds),
    totals.checks ? `${totals.checks_passed} of ${totals.checks}` : "–", totals.codes.join(", ") || "–",
    fixed(figures?.median_seconds, 1), percent(figures?.left_share),
    scales.map(([levels, mean]) => `${mean.toFixed(1)} of ${levels}`).join("; ") || "–",
    percent(figures?.agreement), button(totals.excluded ? "Include" : "Exclude", () => exclude(totals)),
  ], totals.excluded ? "excluded" : "");
}

function draw({ name, sealed, total, seconds_left: left, rounds, annotators, people, fault, warnings }) {
  const failure = fault ? [`An annotator's request last failed because of: ${fault}`] : [];
  $("notice").textContent = [...failure, ...warnings].join(" · ");
  const time = left < 5400 ? `${Math.ceil(left / 60)} min` : `${(left / 3600).toFixed(1)} h`;
  $("name").textContent = name;
  $("summary").textContent =
    `${sealed} of ${total} rounds sealed` + (left ? `; the open ones need about ${time}` : "");
  const tables = JSON.stringify([rounds, annotators, people]);
  if (tables === drawn) return;
  drawn = tables;
  $("rounds").replaceChildren(...rounds.map((r) => row("rounds", [
    ...(r.round < 0 ? [r.name, "–"] : [r.run, r.round]), r.votes, r.missing, bars(r), fixed(r.fleiss_kappa, 2),
    fixed(r.krippendorff_alpha, 2), fixed(r.mean_agreement, 2), button("Seal now", () => seal(r)),
  ])));
  if (!rounds.length) $("rounds").append(row("rounds", ["None is open."]));
  $("caveats").textContent = rounds.filter((r) => r.note).map((r) => `${r.name}: ${r.note}`).join(" ");
  const figures = new Map(annotators.map((each) => [each.annotator, each]));
  $("annotators").replaceChildren(...people.map((each) => person(each, figures.get(each.annotator))));
}

async function ask(path, body) {
  try {
    const post = body && { method: "POST", body: JSON.stringify(body) };
    const response = await fetch(`${location.pathname}/${path}`, post);
    if (response.ok) draw(await response.json());
    else if (body) alert(`That was not done. ${await response.text()}`);
    else $("notice").textContent = await response.text();
  } catch {
    $("notice").textContent = "The service is not answering. Trying again…";
    if (body) alert("That was not done, since the service is not answering. Repeat it when it is back.");
  }
}

follow(null);
for (;;) {
  const start = performance.now();
  await ask("overview");
  // The figures read every vote of every round, and annotators must not feel that.
  const pause = Math.min(Math.max(3000, 10 * (performance.now() - start)), 30000);
  await new Promise((wake) => setTimeout(wake, pause));
}
