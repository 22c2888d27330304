// The buttons of a refusal's banner, each of which takes one way out.

import { reassign, shownRun, startRun } from "./assigning.js";
import { toast } from "./dialogs.js";
import { attempt } from "./forms.js";
import { refresh } from "./live.js";

async function takeWay(form) {
  const { branch, remedy } = form.dataset;
  const run = shownRun();
  const chosen = [...form.querySelectorAll("select")].map(({ dataset, value }) => [
    dataset.field,
    { was: dataset.was || null, operation: value },
  ]);
  const changes = [...Object.entries(JSON.parse(remedy)), ...chosen];
  const saves = changes.some(([, { was, operation }]) => was !== operation);
  try {
    if (changes.length) await reassign(branch, Object.fromEntries(changes));
    await startRun(branch, run).catch((error) => {
      throw saves ? new Error(`The operations are saved, but the run did not start. ${error.message}`) : error;
    });
  } finally {
    await refresh();
  }
  toast(saves ? "The operations are saved, and the run has started." : "The run has started.");
}

document.addEventListener("submit", (event) => {
  if (!event.target.dataset.remedy) return;
  event.preventDefault();
  attempt(event.target, () => takeWay(event.target));
});
