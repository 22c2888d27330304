// What the reader has changed in the settings form, and what others have saved since.

import { applies, controlsIn, form } from "./settings-form.js";

/** Several optimizers have a setting of the same name, so a control's id comes first. */
const keyOf = (control) => control.id || control.name;
/** Of a group of radio buttons, the one that is checked stands for all. */
const counted = (root) => controlsIn(root).filter((each) => each.type !== "radio" || each.checked);
const valuesIn = (root) => new Map(counted(root).map((control) => [keyOf(control), control.value]));
const differing = (root, values) =>
  counted(root).filter((each) => each.type !== "hidden" && applies(each) && each.value !== values.get(keyOf(each)));

/** The live copy of the form that holds the saved values. */
function saved() {
  const { content, dataset } = document.querySelector("#saved-settings template");
  return { content, values: valuesIn(content), updatedAt: dataset.updatedAt };
}

function fill(control, value) {
  if (control.type === "radio") form.elements[control.name].value = value;
  else control.value = value;
}

export function labelOf(control) {
  if (control.type === "radio") return "Service";
  if (control.name === "model_config") return "Model configuration";
  return control.closest(".field").querySelector("label").firstChild.textContent.trim();
}

export class Draft {
  /** The saved settings that the reader's changes were made against. */
  base = saved();

  /** The controls that the reader has changed. */
  get mine() {
    return differing(form, this.base.values);
  }

  /** The saved copy's controls that someone else has changed. */
  get theirs() {
    const now = saved();
    return new Date(now.updatedAt) > new Date(this.base.updatedAt) ? differing(now.content, this.base.values) : [];
  }

  /** Returns a function to call with the server's `updated_at`, once the present values are saved. */
  sending() {
    const values = valuesIn(form);
    return (updatedAt) => (this.base = { values, updatedAt });
  }

  /** Takes the saved settings in, unless the reader must first decide. Returns whether any changed. */
  follow() {
    const disputed = this.mine.length && this.theirs.length && differing(form, saved().values).length;
    return !disputed && this.rebase();
  }

  /** Shows the saved value in every control that the reader has not changed. */
  rebase() {
    const now = saved();
    if (new Date(now.updatedAt) < new Date(this.base.updatedAt)) return false; // The copy is behind.
    const stale = counted(form).filter(
      (each) => each.value === this.base.values.get(keyOf(each)) && each.value !== now.values.get(keyOf(each)),
    );
    for (const control of stale) fill(control, now.values.get(keyOf(control)));
    this.base = now;
    return stale.length > 0;
  }

  discard(chosen = () => true) {
    for (const control of counted(form).filter(chosen)) fill(control, this.base.values.get(keyOf(control)));
  }
}
