// Signs in with the token in the address, which is first taken out of the browser's history.

import { call } from "./calls.js";
import { attempt } from "./forms.js";

const question = document.getElementById("switching");
let token;

function signIn(switching) {
  attempt(document.querySelector(".entry"), async () => {
    question.hidden = true;
    try {
      location.replace(await call("POST", "/sign-in/link", JSON.stringify({ token, switch: switching })));
    } catch (error) {
      if (error.code !== "another_account") throw error;
      document.getElementById("whose").textContent = error.message;
      question.hidden = false;
    }
  });
}

function readAddress() {
  token = location.hash.slice(1);
  history.replaceState(null, "", location.pathname);
  signIn(false);
}

document.getElementById("switch").addEventListener("click", () => signIn(true));
addEventListener("hashchange", readAddress); // A second link, pasted over one that was dead.
readAddress();
