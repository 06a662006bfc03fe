// Runs a cell in the global scope.
"use strict";

const { runInThisContext } = require("vm");
const modules = require("./modules");
const { rewrite } = require("./rewrite");

const { defineProperty, getOwnPropertyDescriptor } = Object;

defineProperty(globalThis, "$import", { value: modules.import });

/** A name that a function declaration has had can never be redefined, but stays writable. */
function redefine(name, descriptor) {
  if (getOwnPropertyDescriptor(globalThis, name)?.configurable === false) return;
  defineProperty(globalThis, name, { ...descriptor, configurable: true, enumerable: true });
}

/** Makes it assignable, which a constant is not, nor some of Node's globals, such as `crypto`. */
function declare(name) {
  redefine(name, { value: globalThis[name], writable: true });
}

function seal(names) {
  for (const name of names) {
    const value = globalThis[name];
    redefine(name, {
      get: () => value,
      set() {
        throw new TypeError("Assignment to constant variable.");
      },
    });
  }
}

async function link({ specifier, attributes, bindings }, mayBeTypes) {
  const namespace = await modules.import(specifier, { with: attributes, assert: attributes });
  for (const [local, exported] of bindings) {
    // Node finds a CommonJS module's names by reading its source, and misses many.
    const holder = [namespace, Object(namespace.default)].find((each) => exported in each);
    if (exported === null || holder) {
      declare(local);
      globalThis[local] = exported === null ? namespace : holder[exported];
    } else if (!mayBeTypes) {
      throw new SyntaxError(`The module '${specifier}' has no export named '${exported}'`);
    }
  }
}

/** Resolves to the last expression's value, or never once `cell.interrupted` is set. */
async function evaluate(code, name, cell, importsMayBeTypes) {
  const { strict, variables, functions, imports, hoisted, body } = rewrite(code, name);
  const directive = strict ? '"use strict";' : "";
  const options = { filename: name, lineOffset: -1, displayErrors: false };
  const run = runInThisContext(`(async ($cell) => {${directive}\n${body}\n})`, options);

  const unlessInterrupted = (settle) => (outcome) => cell.interrupted || settle(outcome);
  const wait = (value) =>
    new Promise((resolve, reject) => {
      Promise.resolve(value).then(unlessInterrupted(resolve), unlessInterrupted(reject));
    });

  for (const each of imports) await wait(link(each, importsMayBeTypes));
  [...variables, ...functions].forEach(declare);
  if (hoisted) runInThisContext(`${directive}\n${hoisted}`, options);
  return run({ seal, wait });
}

module.exports = { evaluate };
