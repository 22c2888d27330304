// Lets one press do one thing, and only what the button said when the reader aimed at it.

const HOLD_MS = 600;
const actions = () => [...document.querySelectorAll("form[data-call] button[id]")];
const meaning = (button) => button.textContent + (button.form.dataset.subject ?? "");
const meanings = () => new Map(actions().map((button) => [button.id, meaning(button)]));
let known = meanings();

function ignore(event) {
  event.preventDefault();
  event.stopImmediatePropagation();
}

// By the second click of a double click, another button, a dialog or a page may be under the pointer.
function onClick(event) {
  const control = event.target.closest("button, a[href]");
  const again = event.detail > 1 && !control?.closest(".pager");
  if (control && (again || control.ariaDisabled === "true")) ignore(event);
}

function onKey(event) {
  if (event.key === "Enter" && event.repeat && !event.target.matches("textarea")) ignore(event);
}

/** A button that has just changed, as Pause does into Start, takes no press for a moment. */
function holdChanged() {
  for (const button of actions()) {
    if (!known.has(button.id) || known.get(button.id) === meaning(button)) continue;
    button.ariaDisabled = "true";
    setTimeout(() => (button.ariaDisabled = null), HOLD_MS);
  }
  known = meanings();
}

addEventListener("click", onClick, true);
addEventListener("keydown", onKey, true);
document.addEventListener("refreshed", holdChanged);
