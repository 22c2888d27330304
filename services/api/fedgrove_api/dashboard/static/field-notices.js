// The states by which fields are filtered and counted, and the notices above their list.

import { faultOf, isMiscast, isUnsent, labelOf, siteFault } from "./field-rows.js";

export const counted = (n, one, many = `${one}s`) => `${n.toLocaleString("en")} ${n === 1 ? one : many}`;
export const listing = (rows) =>
  rows.slice(0, 8).map(labelOf).join(", ") + (rows[8] ? ` and ${(rows.length - 8).toLocaleString("en")} more` : "");

/** The test for each value of the state filter. */
export const STATES = {
  "": () => true,
  blank: (row) => !row.operation,
  unsaved: (row) => row.unsaved,
  contested: (row) => row.contested,
  faulty: faultOf,
  differing: siteFault,
  unsent: isUnsent,
  miscast: isMiscast,
};

export function drawNotices(rows, operations) {
  for (const option of document.getElementById("state").options) {
    const count = rows.filter((row) => STATES[option.value](row, operations)).length;
    const text = `${(option.dataset.label ??= option.text)} (${count.toLocaleString("en")})`;
    if (option.text !== text) option.text = text;
  }
  const undecided = rows.filter((row) => row.senders && !row.saved && !row.lacking);
  const blank = undecided.filter((row) => !row.operation);
  const chosen = undecided.length - blank.length;
  notice(
    "undecided",
    undecided,
    ["field needs a decision.", "fields need a decision."],
    "Rounds are refused until each has a saved operation.",
    (blank.length ? ` Still blank: ${listing(blank)}.` : "") +
      (chosen ? ` ${counted(chosen, "is", "are")} filled in, and not saved.` : ""),
  );
  notice(
    "conflicts",
    rows.filter(STATES.contested),
    ["of your choices is in conflict.", "of your choices are in conflict."],
    "Someone else has saved another operation since you chose, and nothing can be saved until that is settled:",
  );
  notice(
    "site-faults",
    rows.filter(siteFault),
    ["field differs between the sites.", "fields differ between the sites."],
    "A round is refused unless all its leaves send the same:",
  );
  notice(
    "unsent",
    rows.some((row) => row.senders) ? rows.filter(isUnsent) : [],
    ["assigned field is sent by no leaf.", "assigned fields are sent by no leaf."],
    "Rounds are refused until every leaf sends each, or it is removed:",
  );
  notice(
    "miscast",
    rows.filter(isMiscast),
    ["save_analytics field has the wrong operation.", "save_analytics fields have the wrong operation."],
    "A column's statistics are right only with the suggested ones:",
  );
}

function notice(id, rows, [one, many], text, names = ` ${listing(rows)}.`) {
  const element = document.getElementById(id);
  element.hidden = rows.length === 0;
  element.querySelector("b").textContent = counted(rows.length, one, many);
  element.querySelector("span").textContent = text + names;
}
