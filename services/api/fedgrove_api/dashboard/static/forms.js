// Sends a form to the API as JSON. Its data attributes say how:
//   call     the method and the URL
//   confirm  a question to ask first, with `title`, `verb` and perhaps a name that must be `typed`
//   then     where to go afterwards, in which {id} is the reply's; left out, the page refreshes
//   reveal   the id of a dialog that shows the reply
//   done     a message for when it has worked
// Its method is "dialog", under which the browser itself sends nothing, even before this has loaded.

import { call } from "./calls.js";
import { ask, reveal, toast } from "./dialogs.js";
import { refresh } from "./live.js";
import { entries, nest } from "./values.js";

/** Runs `work` unless it is already under way, and shows its failure beside the form. */
export async function attempt(form, work) {
  if (form.ariaBusy === "true") return;
  const fault = form.querySelector("[data-fault]");
  form.ariaBusy = "true";
  if (fault) fault.textContent = "";
  try {
    await work();
  } catch (error) {
    if (fault) fault.textContent = error.message;
    else toast(error.message, true);
  } finally {
    form.ariaBusy = "false";
  }
}

export async function submit(form) {
  const { call: target, confirm, then, reveal: dialog, done } = form.dataset;
  if (confirm && !(await ask(form.dataset))) return;
  const given = entries(form).filter(([, text]) => text !== "null");
  const reply = await call(...target.split(" "), nest(given));
  if (then) return location.assign(then.replace("{id}", reply.id));
  form.reset();
  if (dialog) await reveal(document.getElementById(dialog), reply);
  await refresh();
  if (done) toast(done);
}

document.addEventListener("submit", (event) => {
  if (event.defaultPrevented || !event.target.dataset.call) return;
  event.preventDefault();
  attempt(event.target, () => submit(event.target));
});
