// The aggregation settings: filters the fields, takes choices, and saves them.

import { reassign, shownRun, startRun } from "./assigning.js";
import { ask, toast } from "./dialogs.js";
import { Draft } from "./draft.js";
import { counted, drawNotices, listing, STATES } from "./field-notices.js";
import { draw, faultOf, isMiscast, isUnsent, labelOf } from "./field-rows.js";
import { attempt } from "./forms.js";
import { refresh } from "./live.js";

const A_PAGE = 60;
const [NONE, SUGGESTED] = ["(none)", "(suggested)"];
const byId = (id) => document.getElementById(id);
const [card, bar, table] = [byId("fields"), byId("unsaved"), document.querySelector(".assignments")];
const draft = new Draft(bar && card.dataset.draft);
const isRunning = () => byId("run").dataset.status === "start";
let survey, rows, matching;
let page = 0;
let drawn = new Map();

function readSurvey() {
  survey = JSON.parse(byId("survey").textContent);
  draft.rebase(survey.fields);
  update();
}

function fitsFilter() {
  const text = byId("filter").value.trim();
  const pieces = text.split("*").map((piece) => piece.replace(/[\\^$.+?()[\]{}|]/g, "\\$&"));
  const pattern = new RegExp(pieces.length > 1 ? `^${pieces.join(".*")}$` : pieces[0], "i");
  const inState = STATES[byId("state").value];
  return (row) => (pattern.test(row.name) || pattern.test(labelOf(row))) && inState(row, survey.operations);
}

function update() {
  rows = draft.rows();
  // A row stays while it is being chosen for, even if the choice takes it out of the filter.
  const held = document.activeElement.closest("tbody")?.dataset.name;
  matching = rows.filter(fitsFilter());
  const fitting = new Set(matching);
  drawTable(rows.filter((row) => fitting.has(row) || row.name === held));
  drawNotices(rows, survey.operations);
  if (bar) drawBar();
}

function drawTable(listed) {
  const pages = Math.max(Math.ceil(listed.length / A_PAGE), 1);
  page = Math.min(page, pages - 1);
  const shown = listed.slice(page * A_PAGE, (page + 1) * A_PAGE);
  const before = drawn;
  drawn = new Map(shown.map((row) => [row.name, draw(row, survey.operations, before.get(row.name))]));
  // Rows that stay are not moved, which would close an open selector.
  for (const [name, element] of before) if (!drawn.has(name)) element.remove();
  let previous = table.tHead;
  for (const element of drawn.values()) {
    if (previous.nextElementSibling !== element) previous.after(element);
    previous = element;
  }
  byId("no-fields").hidden = rows.length > 0;
  byId("some-fields").hidden = rows.length === 0;
  byId("no-match").hidden = listed.length > 0;
  const [label, back, on] = byId("field-pages").children;
  byId("field-pages").hidden = pages === 1;
  label.textContent = `Page ${page + 1} of ${pages}`;
  [back.disabled, on.disabled] = [page === 0, page === pages - 1];
}

function drawBar() {
  const changes = rows.filter((row) => row.unsaved).length;
  bar.hidden = changes === 0;
  byId("saved").textContent = !changes && rows.some((row) => row.saved) ? "All changes saved." : "";
  byId("save").textContent = `Save ${counted(changes, "change")}`;
  byId("save").classList.toggle("primary", isRunning());
  byId("save-and-start").hidden = isRunning();
  byId("discard").hidden = !rows.some((row) => row.unsaved && !row.prefilled);
  if (isRunning()) byId("not-started").textContent = "";
  const [{ value }, button] = byId("bulk").elements;
  const count = inBulk(value).length;
  button.textContent = `${value === NONE ? "Clear" : "Assign to"} ${counted(count, "field")}`;
  button.disabled = count === 0;
}

/** The rows that a bulk choice covers. One that only some leaves send is never swept in with others. */
function inBulk(choice) {
  if (choice === NONE) return matching.filter((row) => row.operation);
  const covered = matching.filter((row) => choice !== SUGGESTED || row.suggested);
  const whole = covered.filter((row) => !row.lacking);
  return whole.length ? whole : covered;
}

async function chooseInBulk(choice) {
  const operationOf = (row) => (choice === NONE ? null : choice === SUGGESTED ? row.suggested : choice);
  const covered = inBulk(choice);
  // Most of these rows may be on other pages, where a colleague's work would go unseen.
  const replaced = covered.filter((row) => row.saved && !row.unsaved && row.saved !== operationOf(row));
  const question = {
    title: `Replace ${counted(replaced.length, "saved operation")}?`,
    confirm: `These fields have another operation saved: ${listing(replaced)}.`,
    verb: "Replace",
  };
  if (choice !== NONE && replaced.length && !(await ask(question))) return;
  draft.choose(covered, operationOf);
  update();
}

const rowOf = (element) => rows.find((row) => row.name === element.closest("tbody").dataset.name);

/** What a row's button does to it, or a notice's button to all the rows in its state. */
const ACTIONS = {
  mine: (chosen) => draft.insist(chosen),
  theirs: (chosen) => draft.forget(chosen.map((row) => row.name)),
  suggested: (chosen) => draft.choose(chosen, (row) => row.suggested),
  remove(chosen) {
    ACTIONS.theirs(chosen.filter((row) => !row.saved));
    draft.choose(chosen.filter((row) => row.saved), () => null);
  },
};

function act(action, chosen) {
  ACTIONS[action](chosen);
  bar.querySelector("[data-fault]").textContent = "";
  update();
}

async function save(start) {
  const run = shownRun();
  const isAnySent = rows.some((row) => row.senders);
  const stuck = rows.filter(
    (row) => (row.senders ? !row.operation : isAnySent && isUnsent(row)) || faultOf(row, survey.operations),
  );
  const blocked = {
    title: "Start, though the next round may be refused?",
    confirm: `These fields are still blank or have a fault: ${listing(stuck)}.`,
    verb: "Save and start",
  };
  if (start && stuck.length && !(await ask(blocked))) return;
  const miscast = rows.filter((row) => row.unsaved && isMiscast(row));
  const spoiled = {
    title: "Save operations that spoil the statistics?",
    confirm: `These fields of save_analytics do not have their suggested operation: ${listing(miscast)}.`,
    verb: "Save anyway",
  };
  if (miscast.length && !(await ask(spoiled))) return;

  let failure = "";
  const send = async (changes) => {
    const branch = await reassign(card.dataset.branch, changes);
    if (!start) return branch;
    return startRun(card.dataset.branch, run).catch((error) => {
      failure = `The operations are saved, but the run did not start. ${error.message}`;
      return branch;
    });
  };
  const { run_status: status } = await draft.save(send, refresh).finally(update);
  // The bar is hidden once all is saved, so the failure has a notice of its own.
  byId("not-started").textContent = failure;
  if (bar.hidden) byId("filter").focus({ preventScroll: true }); // The button that had it is gone.
  if (failure) byId("not-started").scrollIntoView({ block: "center" });
  else if (!bar.hidden) toast("Saved, apart from what has changed since you pressed Save.");
  else toast(status === "start" ? "Saved, and running. Have the leaves upload again." : "Saved. The run still needs a start.");
}

function add(form) {
  const name = form.elements[0].value.trim();
  if (survey.reserved.names.includes(name) || name.startsWith(survey.reserved.prefix)) {
    throw new Error(`${name} is a reserved name, and takes no operation.`);
  }
  if (!name || rows.some((row) => row.name === name)) throw new Error("Give a name that is not listed yet.");
  draft.choose([{ name, saved: null }], () => null);
  form.reset();
  byId("filter").value = byId("state").value = "";
  page = Infinity;
  update();
  drawn.get(name).querySelector("select").focus();
}

/** Start, in the page's heading, must not run on other operations than those that the list shows. */
function onStart(event) {
  const chosen = rows.filter((row) => row.unsaved && !row.prefilled);
  if (!(event.target.closest("#run-controls") && event.target.elements.updated_at && chosen.length)) return;
  event.preventDefault();
  const question = {
    title: "Save your choices before you start?",
    confirm: `The run would not use your unsaved operations for ${listing(chosen)}.`,
    verb: "Save and start",
  };
  attempt(bar, async () => (await ask(question)) && save(true));
}

function onSubmit(id, work) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(event.target, () => work(event.target));
  });
}

if (bar) {
  table.addEventListener("change", ({ target }) => {
    draft.choose([rowOf(target)], () => target.value || null);
    update();
  });
  table.addEventListener("click", ({ target }) => {
    if (!target.dataset.do) return;
    target.closest("tbody").querySelector("select").focus();
    act(target.dataset.do, [rowOf(target)]);
  });
  document.addEventListener("submit", onStart, true);
  onSubmit("add-field", add);
  onSubmit("bulk", (form) => chooseInBulk(form.elements[0].value));
  byId("bulk").onchange = drawBar;
  byId("save").onclick = () => attempt(bar, () => save(false));
  byId("save-and-start").onclick = () => attempt(bar, () => save(true));
  byId("discard").onclick = async () => {
    const confirm = "Every row returns to what is saved or pre-filled.";
    if (await ask({ title: "Discard your choices?", confirm, verb: "Discard" })) draft.forget();
    update();
  };
  addEventListener("beforeunload", (event) => bar.hidden || event.preventDefault());
  addEventListener("storage", () => {
    draft.load(); // Another tab has chosen.
    update();
  });
}
for (const id of ["filter", "state"]) {
  byId(id).oninput = () => {
    page = 0;
    update();
  };
}
for (const notice of document.querySelectorAll(".notice[data-state]")) {
  notice.onclick = ({ target }) => {
    if (!target.matches("button")) return;
    const { state } = notice.dataset;
    byId("state").focus();
    if (target.dataset.do) return act(target.dataset.do, rows.filter(STATES[state]));
    [byId("filter").value, byId("state").value] = ["", state];
    byId("state").oninput();
  };
}
byId("field-pages").onclick = ({ target }) => {
  if (!target.value) return;
  page += Number(target.value);
  update();
  card.scrollIntoView();
};
document.addEventListener("refreshed", readSurvey);
readSurvey();
