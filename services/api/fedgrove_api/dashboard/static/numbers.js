// Reads a number as a person types it. A number input is not used, because a browser drops the
// characters that its locale does not expect, and changes the value under the mouse's wheel.

const DECIMAL = /^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/i;
/** 1,000 and 3.600 are thousands in some countries. Nobody needs the last 0 in a fraction. */
const PERHAPS_THOUSANDS = /^[+-]?[1-9]\d{0,2}(,\d{3}|\.\d\d0)$/;

/** Returns `{ value }`, which is null for a blank, or `{ fault }` with a sentence. */
export function readNumber(typed) {
  const text = typed.trim();
  if (!text) return { value: null };
  if (!DECIMAL.test(text)) return { fault: "Must be a number such as 0.05 or 3600, with no separator of thousands." };
  const value = Number(text.replace(",", "."));
  if (PERHAPS_THOUSANDS.test(text)) return { fault: `${text} can be read in two ways; write ${text.replace(/[.,]/, "")} or ${value}.` };
  if (!Number.isFinite(value)) return { fault: "This number is too large." };
  if (value === 0 && /^[^e]*[1-9]/i.test(text)) return { fault: "This number is too close to 0." };
  return { value };
}
