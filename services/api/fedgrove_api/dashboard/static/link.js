// Signs in with the token in the address, which is first taken out of the browser's history.

import { call } from "./calls.js";
import { attempt } from "./forms.js";

function signIn() {
  const token = location.hash.slice(1);
  history.replaceState(null, "", location.pathname);
  attempt(document.querySelector(".entry"), async () => {
    location.replace(await call("POST", "/sign-in/link", JSON.stringify({ token })));
  });
}

addEventListener("hashchange", signIn); // A second link, pasted over one that was dead.
signIn();
