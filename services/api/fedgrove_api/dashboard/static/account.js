// An account's page: choosing a password, and connecting the account to single sign-on.

import { call } from "./calls.js";
import { attempt } from "./forms.js";

const [chosen, repeated, shown] = ["new-password", "repeated-password", "show-password"].map((id) => document.getElementById(id));

function follow() {
  chosen.type = repeated.type = shown.checked ? "text" : "password";
  repeated.setCustomValidity(chosen.value === repeated.value ? "" : "The two passwords differ.");
}

chosen?.form.addEventListener("input", follow);
chosen?.form.addEventListener("reset", () => (chosen.type = repeated.type = "password"));

document.addEventListener("click", ({ target }) => {
  if (target.id !== "connect") return;
  attempt(target.closest("section"), async () => location.assign(await call("POST", "/sign-in/provider/connect")));
});
