// Keeps the parts of a page that are marked `data-live` up to date, by fetching it again.

import { headers, send } from "./calls.js";

export const zoned = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });
const POLL_MS = 1500;
const COPYING_MS = 8000;
const pulseOf = (page) => page.querySelector("[name=pulse]")?.content;
const regions = [...document.querySelectorAll("[data-live]")];
const served = new Map(regions.map((region) => [region, region.innerHTML]));
const notice = document.getElementById("stale");
let pulse = pulseOf(document);
let selectedAt = 0;
let turn = Promise.resolve();

/** One at a time, so that an older answer never replaces a newer one. */
export const refresh = (asked = true) => (turn = turn.then(() => fetchAgain(asked)));

async function fetchAgain(asked) {
  try {
    const own = { ...headers, "x-pulse": asked ? "" : pulse };
    const response = await send(location.href, { headers: own, signal: AbortSignal.timeout(20000) });
    notice.hidden = true;
    if (response.status === 204) return;
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const replaced = regions.map((region) => replace(region, page.getElementById(region.id), asked));
    if (replaced.every(Boolean)) pulse = pulseOf(page);
    document.dispatchEvent(new Event("refreshed"));
  } catch (error) {
    notice.textContent = `This page is not up to date. ${error.message}`;
    notice.hidden = false;
  }
}

/** Returns false if the region must wait, because the reader is in the middle of something. */
function replace(region, fresh, asked) {
  if (fresh.innerHTML === served.get(region)) return true;
  const selection = getSelection();
  const selected = !selection.isCollapsed && region.contains(selection.anchorNode);
  const copying = selected && performance.now() - selectedAt < COPYING_MS;
  const busy = copying || region.querySelector(":active") || document.querySelector("dialog[open]");
  if (busy && !asked) return false;
  served.set(region, fresh.innerHTML);
  const focused = region.contains(document.activeElement) && document.activeElement.id;
  const before = [...region.querySelectorAll("details[id], select[id], .scroll[id], .tabs[id]")];
  const states = before.map(({ id, open, value, scrollLeft }) => ({ id, open, value, scrollLeft }));
  region.replaceChildren(...fresh.childNodes);
  for (const state of states) Object.assign(document.getElementById(state.id) ?? {}, state);
  if (focused) (document.getElementById(focused) ?? region.closest("main")).focus({ preventScroll: true });
  showLocalTimes(region);
  return true;
}

function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    time["ago" in time.dataset ? "title" : "textContent"] = zoned.format(new Date(time.dateTime));
  }
}

async function poll() {
  if (!document.hidden) await refresh(false);
  setTimeout(poll, POLL_MS);
}

document.addEventListener("selectionchange", () => (selectedAt = performance.now()));
showLocalTimes(document);
const tab = document.querySelector(".tabs [aria-current]");
if (tab) tab.parentNode.scrollLeft = tab.offsetLeft - innerWidth / 2; // On a phone, they overflow.
if (pulse) setTimeout(poll, POLL_MS);
