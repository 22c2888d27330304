// A form's values as JSON.

import { readNumber } from "./numbers.js";

/** The named, enabled controls as [dotted name, JSON text]. Text that is JSON stays as typed. */
export function entries(form, counts = (control) => !control.disabled) {
  return [...form.elements]
    .filter((each) => each.name && counts(each) && (each.type !== "radio" || each.checked))
    .map((each) => [each.name, asJson(each)]);
}

function asJson(control) {
  if (control.dataset.blank && !control.value.trim()) return control.dataset.blank;
  if ("number" in control.dataset) {
    const { value, fault } = readNumber(control.value);
    return JSON.stringify(fault ? control.value : value); // The server refuses text for a number.
  }
  if ("json" in control.dataset) return control.value.trim() || "null";
  return JSON.stringify(control.value);
}

/** Joins entries as text, because parsing them would turn a 1.0 in `model_config` into 1. */
export function nest(pairs) {
  const groups = Map.groupBy(pairs, ([name]) => name.split(".")[0]);
  const members = [...groups].map(([key, group]) => {
    const inner = group.map(([name, text]) => [name.slice(key.length + 1), text]);
    return `${JSON.stringify(key)}:${inner[0][0] ? nest(inner) : inner[0][1]}`;
  });
  return `{${members.join(",")}}`;
}
