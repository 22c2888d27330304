// Draws one field's row: its state, and what is wrong with it or worth knowing.

const template = document.getElementById("field-row").content.firstElementChild;

export const labelOf = (row) => row.label ?? row.name;
export const isUnsent = (row) => !row.senders && Boolean(row.operation);
/** One of a save_analytics column's six fields, with an operation that spoils its statistics. */
export const isMiscast = (row) => Boolean(row.bundled && row.operation && row.operation !== row.suggested);

/** What the sites must put right, whatever is chosen on this page. */
export function siteFault(row) {
  if (row.lacking) {
    return `Not sent by ${row.lacking}. Either every leaf sends it and it has an operation, or none does and it has none.`;
  }
  if (row.variants) return `The leaves disagree: ${row.variants}. Have them all send the same.`;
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
  if (!row.senders && row.idle) return ["", "Not in use"];
  return siteFault(row) ? ["bad", "Sites differ"] : ["outline", "Needs a decision"];
}

function cautionsOf(row, operations) {
  return [
    row.label && "This name has spaces or invisible characters, shown here as ␣ or as a code.",
    isUnsent(row) && "No leaf sends this field, and a round without it is refused.",
    isMiscast(row) &&
      `save_analytics makes this field for ${row.suggested}. With ${row.operation}, the column's statistics come out wrong or not at all.`,
    operations[row.operation]?.caveat,
  ];
}

function idleNote({ idle, senders }) {
  if (!idle) return "";
  const fact = senders ? `The last upload of ${idle} differs here` : `Only ${idle} sent this field`;
  return `${fact}. That was before the latest round, and matters only if it is sent again.`;
}

export function draw(row, operations, element = template.cloneNode(true)) {
  const [tone, state] = stateOf(row);
  const parts = {
    shape: row.shape,
    dtype: row.dtype,
    senders: row.senders ?? "no leaf",
    state,
    fault: faultOf(row, operations),
    caveat: cautionsOf(row, operations).filter(Boolean).join(" "),
    idle: idleNote(row),
    contest: row.contested && `Someone else has ${row.saved ? `saved ${row.saved}` : "removed the operation"} here since you chose.`,
  };
  for (const part of element.querySelectorAll("[data-part]")) {
    part.textContent = parts[part.dataset.part] || "";
  }
  element.dataset.name = row.name;
  element.querySelector("th").textContent = labelOf(row);
  element.className = row.prefilled ? "prefilled" : row.unsaved ? "unsaved" : "";
  element.querySelector(".badge").className = `badge ${tone}`;
  element.querySelector(".remarks").hidden = !(parts.fault || parts.caveat || parts.idle || parts.contest);
  element.querySelector(".contest").hidden = !row.contested;
  const [select, remove] = ["select", "[data-do=remove]"].map((query) => element.querySelector(query));
  select.ariaLabel = `Operation for ${labelOf(row)}`;
  if (select.value !== (row.operation ?? "")) select.value = row.operation ?? "";
  if (remove) {
    remove.hidden = Boolean(row.senders || (!row.operation && (row.saved || row.idle)));
    remove.ariaLabel = `Remove ${labelOf(row)}`;
  }
  return element;
}
