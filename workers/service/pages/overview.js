// The owner's page. Names come from strangers, so they go in as text nodes only.

const $ = (id) => document.getElementById(id);
const fixed = (value, digits) => value?.toFixed(digits) ?? "–";
const percent = (value) => (value === null ? "–" : `${Math.round(100 * value)}%`);
let drawn = "";

function element(tag, children, properties) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const row = (cells, className) => element("tr", cells.map((c) => element("td", [c])), { className });
const button = (text, onclick) => element("button", [text], { onclick });

function bars({ votes_by_pair: counts, votes_per_pair: quota }) {
  const title = `${Math.min(...counts)} to ${Math.max(...counts)} of ${quota}`;
  const canvas = element("canvas", [title], { width: counts.length, height: 24, title });
  const pen = Object.assign(canvas.getContext("2d"), { fillStyle: "#3b82d6" });
  counts.forEach((count, pair) => pen.fillRect(pair, 24, 1, (-24 * count) / quota));
  return element("span", [canvas, ` ${title}`]);
}

function seal({ run, round, missing }) {
  const question = `Seal round ${round} of ${run} with ${missing} votes missing? This is final.`;
  if (confirm(question)) ask("close", { run, round });
}

function draw({ name, sealed, total, seconds_left: left, rounds, annotators, fault }) {
  $("notice").textContent = fault ? `An annotator's request last failed because of: ${fault}` : "";
  const time = left < 5400 ? `${Math.ceil(left / 60)} min` : `${(left / 3600).toFixed(1)} h`;
  $("name").textContent = name;
  $("summary").textContent =
    `${sealed} of ${total} rounds sealed` + (left ? `; the open ones need about ${time}` : "");
  const tables = JSON.stringify([rounds, annotators]);
  if (tables === drawn) return;
  drawn = tables;
  $("rounds").replaceChildren(...rounds.map((r) => row([
    r.run, r.round, r.votes, r.missing, bars(r), fixed(r.fleiss_kappa, 2),
    fixed(r.krippendorff_alpha, 2), fixed(r.mean_agreement, 2), button("Seal now", () => seal(r)),
  ])));
  if (!rounds.length) $("rounds").append(row(["None is open."]));
  $("annotators").replaceChildren(...annotators.map((a) => row([
    a.annotator, a.votes, fixed(a.median_seconds, 1), percent(a.left_share), fixed(a.mean_rating, 1),
    a.checks ? `${a.checks_passed} of ${a.checks}` : "–", percent(a.agreement),
    button(a.excluded ? "Include" : "Exclude",
      () => ask("exclude", { annotator: a.annotator, excluded: !a.excluded })),
  ], a.excluded ? "excluded" : "")));
}

async function ask(path, body) {
  try {
    const post = body && { method: "POST", body: JSON.stringify(body) };
    const response = await fetch(`${location.pathname}/${path}`, post);
    if (response.ok) draw(await response.json());
    else if (body) alert(await response.text());
    else $("notice").textContent = await response.text();
  } catch {
    $("notice").textContent = "The service is not answering. Trying again…";
  }
}

for (;;) {
  await ask("overview");
  await new Promise((wake) => setTimeout(wake, 3000));
}
