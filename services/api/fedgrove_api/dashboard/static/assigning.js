// The two requests that end a refusal: saving fields' operations, and starting the run.

import { call } from "./calls.js";

/** The run that the page shows. Read it before any wait, in which the page may move on. */
export function shownRun() {
  const { number, status } = document.getElementById("run").dataset;
  return { run_number: Number(number), was: status };
}

/** `changes` has, by field, the saved operation that was seen and the one to save. */
export const reassign = (branch, changes) => call("PATCH", `${branch}/field-primitives`, JSON.stringify({ changes }));

export const startRun = (branch, seen) => call("PUT", `${branch}/run`, JSON.stringify({ status: "start", ...seen }));
