// Draws one field's row: its state, and what is wrong with it or worth knowing.

const template = document.getElementById("field-row").content.firstElementChild;

/** What no choice on this page can cure. */
export function siteFault(row) {
  if (row.lacking) {
    return `Not sent by ${row.lacking}. This is a fault at the site, and no operation cures it: make every leaf send the same fields.`;
  }
  if (row.variants) return `The leaves disagree: ${row.variants}. This is a fault at the site.`;
  return "";
}

export function faultOf(row, operations) {
  const operation = operations[row.operation];
  if (siteFault(row) || !operation || !row.senders) return siteFault(row);
  if (!operation.kinds.includes(row.kind)) return `${row.operation} does not fit the type ${row.dtype}.`;
  const fits = !operation.shape || operation.shape === row.shape;
  return fits ? "" : `${row.operation} needs the shape ${operation.shape}.`;
}

function stateOf(row) {
  if (row.contested) return ["bad", "Conflict"];
  if (row.prefilled) return ["info", "Pre-filled, unsaved"];
  if (row.unsaved) return ["warn", row.operation ? "Unsaved" : "Removed, unsaved"];
  if (row.operation) return ["", "Saved"];
  return siteFault(row) ? ["bad", "Fault at a site"] : ["outline", "Needs a decision"];
}

export function draw(row, operations, element = template.cloneNode(true)) {
  const [tone, state] = stateOf(row);
  const unsent = !row.senders && row.operation ? "No leaf has sent this field. A round without it is refused. " : "";
  const parts = {
    shape: row.shape,
    dtype: row.dtype,
    senders: row.senders ? row.names : "no leaf",
    state,
    fault: faultOf(row, operations),
    caveat: unsent + (operations[row.operation]?.caveat ?? ""),
    contest: row.contested && `Someone else has ${row.saved ? `saved ${row.saved}` : "removed the operation"} here since you chose.`,
  };
  for (const part of element.querySelectorAll("[data-part]")) {
    part.textContent = parts[part.dataset.part] || "";
  }
  element.dataset.name = element.querySelector("th").textContent = row.name;
  element.className = row.prefilled ? "prefilled" : row.unsaved ? "unsaved" : "";
  element.querySelector(".badge").className = `badge ${tone}`;
  element.querySelector(".remarks").hidden = !(parts.fault || parts.caveat || parts.contest);
  element.querySelector(".contest").hidden = !row.contested;
  const [select, remove] = ["select", "[data-do=remove]"].map((query) => element.querySelector(query));
  select.ariaLabel = `Operation for ${row.name}`;
  if (select.value !== (row.operation ?? "")) select.value = row.operation ?? "";
  if (remove) {
    remove.hidden = Boolean(row.senders || (row.saved && !row.operation));
    remove.ariaLabel = `Remove ${row.name}`;
  }
  return element;
}
