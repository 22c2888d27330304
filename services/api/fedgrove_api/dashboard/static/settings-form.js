// The controls of a branch's settings: shows those that apply, locks those that the run's status
// forbids, and has the server check them as they are typed.

import { call } from "./calls.js";
import { readNumber } from "./numbers.js";
import { entries, nest } from "./values.js";

export const form = document.getElementById("settings");
export const controlsIn = (root) => [...root.querySelectorAll("input, select, textarea")];
export const applies = (control) => !control.closest("[data-when][hidden]");
export const allowed = (needs) => ["stop", needs].includes(run().status);
export const needsOf = (control) => control.closest("[data-needs]")?.dataset.needs ?? "stop";
export const viewing = () => Boolean(document.querySelector("[data-viewing]"));
const run = () => document.getElementById("run")?.dataset ?? { status: "stop" };
let checks = 0;
let timer;

export function arrange() {
  for (const group of form.querySelectorAll("[data-when]")) {
    group.hidden = !group.dataset.is.split(" ").includes(form.elements[group.dataset.when].value);
  }
  for (const control of controlsIn(form)) {
    control.disabled = !applies(control) || !allowed(needsOf(control)) || viewing();
  }
  for (const lock of form.querySelectorAll("[data-lock]")) {
    lock.hidden = !form.dataset.branch || viewing();
    lock.classList.toggle("warn", !allowed(lock.dataset.lock));
  }
  const leaves = Number(run().leaves);
  const tooMany = readNumber(form.elements["service.files_per_aggregation"].value).value > leaves;
  document.getElementById("quorum-caution").textContent = tooMany
    ? `More than the branch's ${leaves.toLocaleString("en")} ${leaves === 1 ? "leaf" : "leaves"} can send.`
    : "";
}

export const within = (pairs, prefix) =>
  pairs.filter(([name]) => name.startsWith(prefix)).map(([name, text]) => [name.slice(prefix.length), text]);

/** Marks the controls that are wrong. A blank counts only when the form is being sent. */
async function check(sending) {
  const turn = ++checks;
  const given = entries(form, applies).filter(([, text]) => text !== "null");
  const shared = JSON.stringify(form.elements.model_config.value);
  const body = `{"service":${nest(within(given, "service."))},"shared":${shared}}`;
  const { faults, readings, caution } = await call("POST", "/check-settings", body);
  if (turn !== checks && !sending) return;
  for (const field of form.querySelectorAll("[data-setting]")) {
    const [name, control] = [field.dataset.setting, field.querySelector("[name]")];
    const untouched = control.required && !control.value && !sending && !control.dataset.touched;
    const unreadable = "number" in control.dataset ? readNumber(control.value).fault : null;
    const fault = applies(control) && !untouched ? (unreadable ?? faults[name] ?? "") : "";
    field.querySelector(".fault").textContent = fault;
    control.ariaInvalid = String(Boolean(fault));
    const reading = field.querySelector("[data-reading]");
    if (reading) reading.textContent = readings[name] ? `(${readings[name]})` : "";
  }
  const isAbove = caution === document.getElementById("caution")?.textContent;
  document.getElementById("service-caution").textContent = isAbove ? "" : caution;
}

export function checkSoon(delayMs = 0) {
  clearTimeout(timer);
  timer = setTimeout(() => check(false).catch(() => {}), delayMs); // Saving reports an outage.
}

export async function requireValid() {
  await check(true);
  const wrong = form.querySelector("[aria-invalid=true]");
  wrong?.focus();
  if (wrong) throw new Error("Nothing was saved; correct the marked settings.");
}

form.addEventListener("input", ({ target }) => {
  target.dataset.touched = "yes";
  arrange();
  checkSoon(250);
});
arrange();
checkSoon();
