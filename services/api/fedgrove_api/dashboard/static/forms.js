// Sends a form to the API as JSON. Its data attributes say how:
//   call     the method and the URL
//   confirm  a question to ask first, with `title`, `verb` and perhaps a name that must be `typed`
//   then     where to go afterwards, in which {id} is the reply's; left out, the page refreshes
//   reveal   the id of a dialog that shows the reply
//   done     a message for when it has worked, in which {key} is a key of the reply, and {reply} a
//            reply that is a sentence
//   subject  what the form acts on, if that can change while its button's label does not
// Its method is "dialog", under which the browser itself sends nothing, even before this has loaded.

import { call } from "./calls.js";
import { ask, reveal, toast } from "./dialogs.js";
import { refresh } from "./live.js";
import "./presses.js";
import { entries, nest } from "./values.js";

/** The requests that are under way. A refresh can replace a busy form with a copy that is not. */
const pending = new Set();

/** Runs `work` unless it is already under way, and shows its failure beside the form. */
export async function attempt(form, work) {
  if (form.ariaBusy === "true") return;
  const fault = form.querySelector("[data-fault]");
  form.ariaBusy = "true";
  if (fault) fault.textContent = "";
  try {
    await work();
  } catch (error) {
    if (fault?.isConnected) fault.textContent = error.message;
    else toast(error.message, true);
  } finally {
    form.ariaBusy = "false";
  }
}

/** `changed` holds values that are sent in place of the form's own. */
export async function submit(form, changed = {}) {
  // All is read before the question is asked, so that the answer is about what was shown.
  const { call: target, confirm, then, reveal: dialog, done } = form.dataset;
  const given = new Map(entries(form).filter(([, text]) => text !== "null"));
  for (const [name, value] of Object.entries(changed)) given.set(name, JSON.stringify(value));
  const body = nest([...given]);
  if (pending.has(target + body) || (confirm && !(await ask(form.dataset)))) return;
  let reply;
  pending.add(target + body);
  try {
    reply = await call(...target.split(" "), body);
  } catch (error) {
    showWhatIsSaved(form);
    throw error;
  } finally {
    pending.delete(target + body);
  }
  if (then) return leave(then.replace("{id}", reply?.id));
  form.reset();
  if (dialog) await reveal(document.getElementById(dialog), reply);
  await refresh();
  if (done) toast(done.replace(/\{(\w+)\}/g, (whole, key) => (key === "reply" ? reply : reply?.[key]) ?? whole));
}

/** After a refusal the page may be out of date. What the reader typed is kept, to be corrected. */
function showWhatIsSaved(form) {
  const isTyped = form.querySelector("input:not([type=hidden]), textarea");
  if (!isTyped) form.reset();
  const wouldLoseText = isTyped && form.closest("[data-live]");
  if (document.querySelector("[data-live]") && !wouldLoseText) refresh();
}

/** The form stays busy while the next page loads, and until the Back button brings this one back. */
function leave(address) {
  document.dispatchEvent(new Event("leaving"));
  location.assign(address);
  return new Promise((back) => addEventListener("pageshow", ({ persisted }) => persisted && back()));
}

document.addEventListener("submit", (event) => {
  if (event.defaultPrevented || !event.target.dataset.call) return;
  event.preventDefault();
  attempt(event.target, () => submit(event.target));
});
