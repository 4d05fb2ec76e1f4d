// What the annotator's page says while it has no question, for each state of `states.py`.

const PROLIFIC = "https://app.prolific.com/submissions/complete?cc=";
const NOTHING = "Nothing to label now";

function about(seconds) {
  if (seconds < 15) return "a few seconds";
  if (seconds < 55) return `about ${10 * Math.round(seconds / 10)} seconds`;
  if (seconds < 90) return "about a minute";
  return seconds < 5400 ? `about ${Math.round(seconds / 60)} minutes` : `about ${Math.round(seconds / 3600)} hours`;
}

// Each gives a headline, and then sentences, of which those that are false are left out.
const WORDS = {
  excluded: ({ paid, code }) => [
    "Your part in this study is over",
    "The researcher has ended it, and there is nothing more to do here.",
    code ? "Your completion code is" : paid && "Please message the researcher on Prolific about your payment.",
  ],
  working: () => ["Loading…"],
  completed: () => ["Thank you, you are done", "Your completion code is"],
  full: ({ return_code: code }) => [
    "This study is full",
    "There are no pairs for you, which is no fault of yours.",
    code ? "Please return the study with this code" : "Please return the study on Prolific.",
  ],
  held: ({ wait_seconds: seconds }) => [
    NOTHING,
    `Others are looking at the last pairs of this round. Any that they leave come to you within ${about(seconds)}.`,
  ],
  stuck: () => [
    NOTHING,
    "No answer so far says which clip is better, so training cannot start. It needs a changed answer, or someone else's.",
  ],
  finished: () => ["All done. Thank you!", "There will be no more rounds."],
  others: () => [NOTHING, "This round still needs the votes of others. More rounds will follow."],
  training: ({ wait_seconds: seconds }) => [
    NOTHING,
    seconds === undefined
      ? "The agent has to train first, and we cannot tell yet how long that takes."
      : `The agent is training. New pairs should come in ${about(seconds)}.`,
  ],
};

// Gives a headline and a detail, and any code with the address that hands it in.
export function resting(state) {
  const [headline, ...sentences] = WORDS[state.state](state);
  if (!state.ending) {
    sentences.push("This page wakes up by itself.");
    sentences.push(state.paid && "If you would rather not wait, return the study on Prolific.");
  }
  const code = state.code ?? state.return_code;
  const address = code && PROLIFIC + encodeURIComponent(code);
  return { headline, detail: sentences.filter(Boolean).join(" "), code, address };
}
