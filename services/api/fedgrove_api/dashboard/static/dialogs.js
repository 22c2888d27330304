// Questions, secrets that are shown once, and short messages.

import { zoned } from "./live.js";

const closed = (dialog) => new Promise((done) => dialog.addEventListener("close", done, { once: true }));
const fill = (text, values) => text.replace(/\{(\w+)\}/g, (whole, key) => values[key] ?? whole);
let toastTimer;

export function toast(message, isFault = false) {
  const box = document.getElementById("toast");
  box.textContent = message;
  box.classList.toggle("bad", isFault);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (box.textContent = ""), isFault ? 10000 : 4000);
}

/** `typed` is a name that must be typed first. */
export async function ask({ title, confirm, verb, typed }) {
  const dialog = document.getElementById("confirm");
  const [label, input, yes] = ["label", "input", "[value=yes]"].map((q) => dialog.querySelector(q));
  dialog.querySelector("h2").textContent = title;
  dialog.querySelector("p").textContent = confirm;
  label.querySelector("b").textContent = typed;
  label.hidden = !typed;
  yes.textContent = verb;
  input.value = dialog.returnValue = "";
  input.oninput = () => (yes.disabled = Boolean(typed) && input.value.trim() !== typed);
  input.oninput();
  dialog.showModal();
  if (typed) input.focus();
  await closed(dialog);
  return dialog.returnValue === "yes";
}

/** A name that had to be changed gains the start of the id, as two may have been changed alike. */
function fileFor({ name, id }) {
  const plain = name.replace(/[^\p{L}\p{N}_.-]+/gu, "-").replace(/^[.-]+|[.-]+$/g, "");
  const stem = [...plain].slice(0, 60).join("") || "leaf";
  return stem === name ? `${stem}.json` : `${stem}-${id.slice(0, 4)}.json`;
}

/** Fills a dialog with the API's reply, and wipes it when the dialog closes. */
export async function reveal(dialog, reply) {
  const values = { ...reply, file: reply.session_token && fileFor(reply) };
  if (reply.expires_at) values.until = zoned.format(new Date(reply.expires_at));
  const slots = dialog.querySelectorAll("[data-fill]");
  for (const slot of slots) slot.textContent = fill(slot.dataset.fill, values);
  const link = dialog.querySelector("[data-download]");
  let kept = !link;
  if (link) {
    const file = new Blob([`${JSON.stringify(reply, null, 2)}\n`], { type: "application/json" });
    Object.assign(link, { href: URL.createObjectURL(file), download: values.file });
    link.onclick = () => (kept = true);
  }
  const unsaved = {
    title: "Close without the credentials?",
    confirm: "They have not been downloaded. To get others, you would have to rotate the token.",
    verb: "Close",
  };
  // The secret is nowhere but in this page, so the browser asks before it reloads or leaves.
  const guard = (event) => (link && kept) || event.preventDefault();
  addEventListener("beforeunload", guard);
  do {
    dialog.showModal();
    await closed(dialog);
  } while (!kept && !(await ask(unsaved)));
  removeEventListener("beforeunload", guard);
  for (const slot of slots) slot.textContent = "";
  if (link) URL.revokeObjectURL(link.href);
}

document.addEventListener("click", async ({ target }) => {
  target.closest("[data-close]")?.closest("dialog").close();
  const button = target.closest("[data-copy]");
  if (!button) return;
  const source = document.getElementById(button.dataset.copy);
  getSelection().selectAllChildren(source);
  // Browsers give a page the clipboard only over HTTPS, or from their own machine.
  await navigator.clipboard?.writeText(source.textContent);
  button.textContent = navigator.clipboard ? "Copied" : "Selected";
  setTimeout(() => (button.textContent = "Copy"), 2000);
});
