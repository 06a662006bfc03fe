// Values as E2B's results.
"use strict";

const { inspect } = require("util");

const TEXT_LIMIT = 1 << 20;
const BINARY = ["png", "jpeg", "pdf"];
const TEXTUAL = ["text", "html", "markdown", "svg", "latex", "javascript"];
const FORMATS = [...BINARY, ...TEXTUAL, "json"];

/** Keeps both ends, since the end of a long text is often the point of it. */
function cut(text, limit = TEXT_LIMIT) {
  if (text.length <= limit) return text;
  const half = limit / 2;
  const note = `[sandlot: ${(text.length - limit).toLocaleString("en")} characters were cut]`;
  return `${text.slice(0, half)}\n${note}\n${text.slice(-half)}`;
}

function toText(value) {
  return typeof value === "string" ? value : inspect(value);
}

function isPlain(value) {
  if (typeof value !== "object" || value === null) return false;
  return Array.isArray(value) || [Object.prototype, null].includes(Object.getPrototypeOf(value));
}

/** Undefined if JSON would misrepresent the value, as it does a Map, or cannot hold it. */
function toJson(value) {
  const check = (_, each) => {
    if (Object(each) === each && !isPlain(each)) throw new TypeError("not plain data");
    return each;
  };
  try {
    return JSON.parse(JSON.stringify(value, check));
  } catch {
    return undefined;
  }
}

function fromValue(value) {
  return { text: cut(toText(value)), json: isPlain(value) ? toJson(value) : undefined };
}

function withoutGaps(fields) {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined));
}

function toFormat(format, content) {
  if (format === "json") return content;
  if (format === "text") return cut(toText(content));
  if (typeof content === "string") return content;
  const bytes = content instanceof ArrayBuffer ? new Uint8Array(content) : content;
  if (!(bytes instanceof Uint8Array)) {
    throw new TypeError(`display: ${format} must be a string or bytes`);
  }
  return Buffer.from(bytes).toString(BINARY.includes(format) ? "base64" : "utf8");
}

function main(value) {
  return withoutGaps({ is_main_result: true, ...fromValue(value) });
}

/** An object whose keys are all formats gives those. Anything else is shown as a last value is. */
function displayed(value) {
  const entries = isPlain(value) ? Object.entries(value) : [];
  const fields =
    entries.length && entries.every(([key]) => FORMATS.includes(key))
      ? Object.fromEntries(entries.map(([key, content]) => [key, toFormat(key, content)]))
      : fromValue(value);
  return withoutGaps({ is_main_result: false, ...fields });
}

module.exports = { main, displayed, cut, toText };
