// The form of a new branch, which is checked before it is sent.

import { attempt, submit } from "./forms.js";
import { form, requireValid } from "./settings-form.js";

form.addEventListener("submit", (event) => {
  event.preventDefault();
  attempt(form, async () => {
    await requireValid();
    await submit(form);
  });
});
