// What the annotator's page says while it has no question: why not, and what to do.

const PROLIFIC = "https://app.prolific.com/submissions/complete?cc=";
const MAY_RETURN = "If you would rather not wait, return the study on Prolific.";

function about(seconds) {
  if (seconds < 15) return "a few seconds";
  if (seconds < 55) return `about ${10 * Math.round(seconds / 10)} seconds`;
  if (seconds < 90) return "about a minute";
  return seconds < 5400 ? `about ${Math.round(seconds / 60)} minutes` : `about ${Math.round(seconds / 3600)} hours`;
}

function waiting({ wait_seconds: seconds, paid, open }) {
  const when =
    seconds !== undefined ? `New pairs should come in ${about(seconds)}.`
    : open.length ? "The next round comes when others have finished this one."
    : "The agent has to train first, and we cannot tell yet how long that takes.";
  const detail = `${when} This page wakes up by itself. ${paid ? MAY_RETURN : ""}`;
  return { headline: "Nothing to label now", detail };
}

// Gives a headline and a detail, and any code with the address that hands it in.
export function resting(state) {
  const code = state.code ?? state.return_code;
  const withCode = code ? { code, address: PROLIFIC + encodeURIComponent(code) } : {};
  const yours = state.code ? " Your completion code is" : "";
  switch (state.ending) {
    case "excluded": {
      const ask = state.paid && !code ? " Please message the researcher on Prolific about your payment." : "";
      const detail = `The researcher has ended it, and there is nothing more to do here.${ask}${yours}`;
      return { headline: "Your part in this study is over", detail, ...withCode };
    }
    case "full": {
      const how = code ? "Please return the study with this code" : "Please return the study on Prolific.";
      const detail = `There are no pairs for you, which is no fault of yours. ${how}`;
      return { headline: "This study is full", detail, ...withCode };
    }
    case "done":
      return code
        ? { headline: "Thank you, you are done", detail: yours, ...withCode }
        : { headline: "All done. Thank you!", detail: "There will be no more rounds." };
    default:
      return waiting(state);
  }
}
