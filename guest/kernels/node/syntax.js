// Parsing, with the copy of Acorn that Node has for its own REPL.
"use strict";

const acorn = require("internal/deps/acorn/acorn/dist/acorn");
const { syntaxError } = require("./errors");

// Cells are sloppy scripts, as in a REPL, with what modules have besides.
const OPTIONS = {
  ecmaVersion: "latest",
  allowAwaitOutsideFunction: true,
  allowImportExportEverywhere: true,
  allowHashBang: true,
  preserveParens: true,
};

function parse(code, name) {
  try {
    return new (class extends acorn.Parser {
      checkLocalExport() {} // the name may be an earlier cell's
    })(OPTIONS, code).parse();
  } catch (error) {
    if (!error.loc) throw error;
    const message = error.message.replace(/ \(\d+:\d+\)$/, "");
    throw syntaxError(message, name, code, error.loc.line, error.loc.column);
  }
}

/** Makes a cell such as `{a: 1}` an object, which would otherwise be a block. */
function bracketed(code) {
  if (!code.trimStart().startsWith("{")) return code;
  try {
    acorn.parse(`(${code}\n)`, OPTIONS);
    return `(${code}\n)`;
  } catch {
    return code;
  }
}

function children(node) {
  return Object.values(node)
    .flat()
    .filter((each) => typeof each?.type === "string");
}

/** The names that a declaration's pattern binds. */
function boundNames(pattern) {
  if (!pattern) return []; // a hole in an array
  if (pattern.type === "Identifier") return [pattern.name];
  const parts = pattern.properties ?? pattern.elements;
  return (parts ?? [pattern.value ?? pattern.left ?? pattern.argument]).flatMap(boundNames);
}

module.exports = { parse, bracketed, children, boundNames };
