// Whatever was thrown, as E2B's error.
"use strict";

const { inspect, types } = require("util");
const { cut, toText } = require("./results");

const LIMIT = 32 << 10;
const KERNEL_FRAME = /\n +at (?:.*[( ])?(?:sandlot:|node:internal\/|\[eval\]).*?( \{|,)?$/gm;
const PLACE = /\b(cell-\d+):(\d+):(\d+)/g;
const INTERRUPTED = {
  name: "InterruptError",
  value: "The cell was interrupted",
  traceback: "InterruptError: The cell was interrupted",
};

/** By the cell's name, for those that were compiled. */
const sourceMaps = new Map();

function original(place, name, line, column) {
  const entry = sourceMaps.get(name)?.findEntry(line - 1, column - 1);
  if (entry?.originalLine === undefined) return place;
  return `${name}:${entry.originalLine + 1}:${entry.originalColumn + 1}`;
}

function fields(thrown) {
  if (!types.isNativeError(thrown) && !(thrown instanceof Error)) {
    return ["Error", toText(thrown), inspect(thrown)];
  }
  // Unlike `stack`, this has the cause and fields such as `code`.
  const traceback = inspect(thrown).replace(KERNEL_FRAME, "$1");
  const name = thrown.name === "Error" ? thrown.constructor?.name || "Error" : thrown.name;
  return [toText(name), toText(thrown.message), traceback.replace(PLACE, original)];
}

function describe(thrown) {
  try {
    const [name, value, traceback] = fields(thrown).map((text) => cut(text, LIMIT));
    return { name, value, traceback };
  } catch {
    const value = "Something was thrown that throws when it is read";
    return { name: "Error", value, traceback: `Error: ${value}` };
  }
}

/** `line` counts from 1 and `column` from 0, as parsers give them. */
function syntaxError(message, name, code, line, column) {
  const error = new SyntaxError(message);
  const text = code.split("\n")[line - 1] ?? "";
  const caret = `${text.slice(0, column).replace(/[^\t]/g, " ")}^`;
  const place = `${name}:${line}:${column + 1}`;
  error.stack = `SyntaxError: ${message}\n    at ${place}\n\n${text}\n${caret}`;
  return error;
}

module.exports = { describe, syntaxError, sourceMaps, INTERRUPTED };
