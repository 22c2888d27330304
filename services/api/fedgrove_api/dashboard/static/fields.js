// The aggregation settings: filters the fields, takes choices, and saves them.

import { call } from "./calls.js";
import { ask, toast } from "./dialogs.js";
import { Draft } from "./draft.js";
import { draw, faultOf, siteFault } from "./field-rows.js";
import { attempt } from "./forms.js";
import { refresh } from "./live.js";

const A_PAGE = 60;
const byId = (id) => document.getElementById(id);
const [card, bar, table] = [byId("fields"), byId("unsaved"), document.querySelector(".assignments")];
const draft = new Draft(bar && card.dataset.draft);
const counted = (n, one, many = `${one}s`) => `${n.toLocaleString("en")} ${n === 1 ? one : many}`;
const listing = (rows) =>
  rows.slice(0, 8).map((row) => row.name).join(", ") + (rows[8] ? ` and ${(rows.length - 8).toLocaleString("en")} more` : "");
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
  const inState = {
    "": () => true,
    blank: (row) => !row.operation,
    unsaved: (row) => row.unsaved,
    faulty: (row) => faultOf(row, survey.operations),
  }[byId("state").value];
  return (row) => pattern.test(row.name) && inState(row);
}

function update() {
  rows = draft.rows();
  // A row stays while it is being chosen for, even if the choice takes it out of the filter.
  const held = document.activeElement.closest("tbody")?.dataset.name;
  matching = rows.filter(fitsFilter());
  const fitting = new Set(matching);
  drawTable(rows.filter((row) => fitting.has(row) || row.name === held));
  drawBanners();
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

function drawBanners() {
  const undecided = rows.filter((row) => row.senders && !row.saved && !row.lacking);
  const blank = undecided.filter((row) => !row.operation);
  const chosen = undecided.length - blank.length;
  banner(
    "undecided",
    undecided.length && `${counted(undecided.length, "field needs", "fields need")} a decision.`,
    "Rounds are refused until each has a saved operation." +
      (blank.length ? ` Still blank: ${listing(blank)}.` : "") +
      (chosen ? ` ${counted(chosen, "is", "are")} filled in, and not saved.` : ""),
  );
  const faulty = rows.filter(siteFault);
  banner(
    "site-faults",
    faulty.length && `${counted(faulty.length, "field differs", "fields differ")} between the sites.`,
    `No setting cures this; correct the sites' scripts: ${listing(faulty)}.`,
  );
  const allSaved = bar && rows.length && !rows.some((row) => row.unsaved);
  byId("saved").textContent = allSaved ? "All changes saved." : "";
}

function banner(id, heading, text) {
  byId(id).hidden = !heading;
  byId(id).children[0].textContent = heading;
  byId(id).children[1].textContent = text;
}

function drawBar() {
  const changes = rows.filter((row) => row.unsaved).length;
  const running = byId("run").dataset.status === "start";
  bar.hidden = changes === 0;
  byId("save").textContent = `Save ${counted(changes, "change")}`;
  byId("save").classList.toggle("primary", running);
  byId("save-and-start").hidden = running;
  byId("discard").hidden = !rows.some((row) => row.unsaved && !row.prefilled);
  const button = byId("bulk").querySelector("button");
  button.textContent = `Assign to ${counted(assignable().length, "field")}`;
  button.disabled = assignable().length === 0;
}

const assignable = () => matching.filter((row) => !row.lacking);
const rowOf = (element) => rows.find((row) => row.name === element.closest("tbody").dataset.name);

async function save(start) {
  const stuck = rows.filter((row) => (row.senders && !row.operation) || faultOf(row, survey.operations));
  const question = {
    title: "Start, though the next round may be refused?",
    confirm: `These fields are still blank or have a fault: ${listing(stuck)}.`,
    verb: "Save and start",
  };
  if (start && stuck.length && !(await ask(question))) return;
  const unsaved = rows.filter((row) => row.unsaved);
  const changes = Object.fromEntries(unsaved.map(({ name, was, operation }) => [name, { was, operation }]));
  try {
    await call("PATCH", `${card.dataset.branch}/field-primitives`, JSON.stringify({ changes }));
    if (start) await call("PUT", `${card.dataset.branch}/run`, JSON.stringify({ status: "start" }));
  } finally {
    await refresh();
  }
  byId("filter").focus({ preventScroll: true }); // The button that had it is gone.
  const running = byId("run").dataset.status === "start";
  toast(running ? "Saved, and running. Have the leaves upload again." : "Saved. The run still needs a start.");
}

function add(form) {
  const name = form.elements[0].value.trim();
  if (survey.reserved.names.includes(name) || name.startsWith(survey.reserved.prefix)) {
    throw new Error(`${name} is a reserved name, and takes no operation.`);
  }
  if (!name || rows.some((row) => row.name === name)) throw new Error("Give a name that is not listed yet.");
  draft.choose([{ name, saved: null }], null);
  form.reset();
  byId("filter").value = byId("state").value = "";
  page = Infinity;
  update();
  drawn.get(name).querySelector("select").focus();
}

function onSubmit(id, work) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(event.target, () => work(event.target));
  });
}

if (bar) {
  table.addEventListener("change", ({ target }) => {
    draft.choose([rowOf(target)], target.value || null);
    update();
  });
  table.addEventListener("click", ({ target }) => {
    if (!target.dataset.do) return;
    const row = rowOf(target);
    if (target.dataset.do === "mine") draft.choose([row], row.operation);
    else if (target.dataset.do === "remove" && row.saved) draft.choose([row], null);
    else draft.forget([row.name]);
    target.closest("tbody").querySelector("select").focus();
    bar.querySelector("[data-fault]").textContent = "";
    update();
  });
  onSubmit("add-field", add);
  onSubmit("bulk", (form) => {
    draft.choose(assignable(), form.elements[0].value);
    update();
  });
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
byId("field-pages").onclick = ({ target }) => {
  if (!target.value) return;
  page += Number(target.value);
  update();
  card.scrollIntoView();
};
document.addEventListener("refreshed", readSurvey);
readSurvey();
