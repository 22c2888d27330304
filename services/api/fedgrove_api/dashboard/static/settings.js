// The form of a branch's settings: shows those that apply, locks those that the run's status
// forbids, and has the server check them as they are typed.

import { call } from "./calls.js";
import { toast } from "./dialogs.js";
import { attempt, submit } from "./forms.js";
import { entries, nest } from "./values.js";

const form = document.getElementById("settings");
const controls = [...form.querySelectorAll("input, select, textarea")];
const run = () => document.getElementById("run")?.dataset ?? { status: "stop" };
const allowed = (needs) => ["stop", needs].includes(run().status);
const applies = (control) => !control.closest("[data-when][hidden]");
const values = () => JSON.stringify(controls.map((each) => [each.value, each.checked]));
let saved = values();
let checks = 0;
let timer;

function arrange() {
  for (const group of form.querySelectorAll("[data-when]")) {
    group.hidden = !group.dataset.is.split(" ").includes(form.elements[group.dataset.when].value);
  }
  for (const control of controls) {
    const needs = control.closest("[data-needs]")?.dataset.needs ?? "stop";
    control.disabled = !applies(control) || !allowed(needs) || "viewing" in form.dataset;
  }
  for (const lock of form.querySelectorAll("[data-lock]")) {
    lock.hidden = !form.dataset.branch || "viewing" in form.dataset;
    lock.classList.toggle("warn", !allowed(lock.dataset.lock));
  }
  form.querySelector("#save")?.toggleAttribute("disabled", !allowed("pause"));
  const leaves = Number(run().leaves);
  const tooMany = form.elements["service.files_per_aggregation"].valueAsNumber > leaves;
  document.getElementById("quorum-caution").textContent = tooMany
    ? `More than the branch's ${leaves.toLocaleString("en")} ${leaves === 1 ? "leaf" : "leaves"} can send.`
    : "";
}

const within = (pairs, prefix) =>
  pairs.filter(([name]) => name.startsWith(prefix)).map(([name, text]) => [name.slice(prefix.length), text]);

/** Returns the first control that is wrong. A blank counts only when the form is being sent. */
async function check(sending = false) {
  const turn = ++checks;
  const given = entries(form, applies).filter(([, text]) => text !== "null");
  const shared = JSON.stringify(form.elements.model_config.value);
  const body = `{"service":${nest(within(given, "service."))},"shared":${shared}}`;
  const { faults, readings } = await call("POST", "/check-settings", body);
  if (turn !== checks && !sending) return null;
  for (const field of form.querySelectorAll("[data-setting]")) {
    const [name, control] = [field.dataset.setting, field.querySelector("[name]")];
    const untouched = control.required && !control.value && !sending && !control.dataset.touched;
    const fault = applies(control) && !untouched ? (faults[name] ?? "") : "";
    field.querySelector(".fault").textContent = fault;
    control.ariaInvalid = String(Boolean(fault));
    const reading = field.querySelector("[data-reading]");
    if (reading) reading.textContent = readings[name] ? `(${readings[name]})` : "";
  }
  return form.querySelector("[aria-invalid=true]");
}

async function save() {
  const wrong = await check(true);
  if (wrong) {
    wrong.focus();
    throw new Error("Nothing was saved; correct the marked settings.");
  }
  const sent = values();
  if (!form.dataset.branch) return submit(form);
  const query = new URLSearchParams({ updated_at: form.dataset.updatedAt });
  const given = entries(form);
  const whole = given.filter(([name, text]) => text !== "null" || name === "model_config");
  const [method, part, pairs] = allowed("stop")
    ? ["PUT", "config", whole]
    : ["PATCH", "pacing", within(given, "service.")];
  const branch = await call(method, `${form.dataset.branch}/${part}?${query}`, nest(pairs));
  form.dataset.updatedAt = branch.updated_at;
  saved = sent;
  toast("Settings saved.");
}

form.addEventListener("input", ({ target }) => {
  target.dataset.touched = "yes";
  arrange();
  clearTimeout(timer);
  timer = setTimeout(() => check().catch(() => {}), 250); // Saving reports an outage.
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  attempt(form, save);
});
addEventListener("beforeunload", (event) => {
  if (form.dataset.branch && values() !== saved) event.preventDefault();
});
document.addEventListener("refreshed", arrange);
arrange();
check().catch(() => {});
