// A branch's Settings page: saves the form, and says where it differs from what is saved.

import { call } from "./calls.js";
import { ask, toast } from "./dialogs.js";
import { attempt, submit } from "./forms.js";
import { refresh } from "./live.js";
import { Draft, labelOf } from "./settings-draft.js";
import { allowed, arrange, checkSoon, form, needsOf, requireValid, viewing, within } from "./settings-form.js";
import { entries, nest } from "./values.js";

const byId = (id) => document.getElementById(id);
const [draft, bar] = [new Draft(), byId("saving")];
const isLocked = (control) => !allowed(needsOf(control));
const listing = (controls) => controls.map(labelOf).join(", ");
const remedy = (locked) => (locked.some((each) => needsOf(each) === "stop") ? "stop the run" : "pause the run");
let saving = null;
let leaving = false;

function describe(control) {
  if (control.name === "model_config") return `${labelOf(control)} is different`;
  return `${labelOf(control)} is ${control.selectedOptions?.[0].text ?? (control.value || control.placeholder)}`;
}

function news({ mine, theirs }) {
  const locked = mine.filter(isLocked);
  if (theirs.length) {
    const yours = `Yours are not saved: ${listing(mine)}.`;
    return ["Someone else has saved other settings.", `${theirs.map(describe).join("; ")}. ${yours}`];
  }
  if (locked.length) {
    return [`Not saved, and not used by this run: ${listing(locked)}.`, `To save those changes, ${remedy(locked)}.`];
  }
  return mine.length ? ["Not saved yet:", `${listing(mine)}.`] : ["", ""];
}

function update() {
  // While a save is under way, the newer settings that a refresh brings may be the reader's own.
  if (saving) return arrange();
  if (draft.follow()) checkSoon();
  arrange();
  if (!bar) return;
  const { mine, theirs } = draft;
  const [locked, disputed] = [mine.some(isLocked), theirs.length > 0];
  news(draft).forEach((text, index) => {
    const part = bar.querySelector("[role=status]").children[index];
    if (part.textContent !== text) part.textContent = text; // Or it would be read out at each key.
  });
  for (const name of ["notice", "warn"]) bar.classList.toggle(name, mine.length > 0);
  byId("discard").hidden = !mine.length || (locked && !disputed);
  byId("discard-locked").hidden = !locked || disputed;
  byId("keep").hidden = !disputed;
  byId("save").hidden = disputed;
  byId("save").disabled = !allowed("pause") || viewing();
}

function requireUnlocked(outcome) {
  const locked = draft.mine.filter(isLocked);
  if (locked.length) throw new Error(`${outcome}; ${remedy(locked)}, or discard your changes to ${listing(locked)}.`);
}

async function mayEraseOperations() {
  const count = Object.keys(JSON.parse(form.elements["service.field_primitives"].value)).length;
  const service = form.elements["service.current"].value;
  if (!count || service === "per-field") return true;
  return ask({
    title: `Erase the operation${count === 1 ? " of 1 field" : `s of ${count.toLocaleString("en")} fields`}?`,
    confirm: `The service ${service} takes no operations. If you go back to per-field, each field must be assigned again.`,
    verb: "Erase and save",
  });
}

/** Returns the message for the reader, or null if they chose not to save. */
async function send() {
  requireUnlocked("Nothing was saved");
  const [seen, sent, given] = [draft.base.updatedAt, draft.sending(), entries(form)];
  const [method, part, pairs] = allowed("stop")
    ? ["PUT", "config", given.filter(([name, text]) => text !== "null" || name === "model_config")]
    : ["PATCH", "pacing", within(given, "service.")];
  await requireValid();
  if (!(await mayEraseOperations())) return null;
  const url = `${form.dataset.branch}/${part}?${new URLSearchParams({ updated_at: seen })}`;
  try {
    const branch = await call(method, url, nest(pairs));
    sent(branch.updated_at);
    return Date.parse(branch.updated_at) === Date.parse(seen) ? "These settings were saved already." : "Settings saved.";
  } finally {
    await refresh();
  }
}

/** Returns whether the settings were saved. A failure is shown beside the form. */
async function save() {
  let message = null;
  saving ??= attempt(form, async () => (message = await send())).then(() => {
    saving = null;
    update();
    if (message) toast(message);
    return Boolean(message);
  });
  return saving;
}

/** Starts the run on the settings that the form shows, or not at all. */
async function start(control) {
  await saving;
  requireUnlocked("The run was not started");
  const question = {
    title: "Save the settings before you start?",
    confirm: `The run would not use your unsaved changes: ${listing(draft.mine)}.`,
    verb: "Save and start",
  };
  if (draft.mine.length && !((await ask(question)) && (await save()))) return;
  await submit(control, { updated_at: draft.base.updatedAt });
}

function decide(id, decision) {
  byId(id).onclick = () => {
    decision();
    draft.rebase();
    bar.querySelector("[data-fault]").textContent = "";
    update();
    checkSoon();
    // The button that had the focus is gone.
    (byId("save").disabled ? byId("content") : byId("save")).focus({ preventScroll: true });
  };
}

function onSubmit(event) {
  const starts = event.target.closest("#run-controls") && event.target.elements.updated_at;
  if (starts || event.target === form) event.preventDefault();
  if (starts) attempt(event.target, () => start(event.target));
  if (event.target === form) save();
}

if (bar) {
  decide("discard", () => draft.discard());
  decide("discard-locked", () => draft.discard(isLocked));
  decide("keep", () => {});
  document.addEventListener("submit", onSubmit, true);
  document.addEventListener("leaving", () => (leaving = true));
  addEventListener("beforeunload", (event) => leaving || !draft.mine.length || event.preventDefault());
}
form.addEventListener("input", update);
document.addEventListener("refreshed", update);
update();
