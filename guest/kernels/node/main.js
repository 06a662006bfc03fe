// The kernel for JavaScript and TypeScript: see docs/kernel-protocol.md.
//
// `node -e` evaluates this file. The others are CommonJS modules whose sources arrive with it.
"use strict";

(() => {
  const vm = require("vm");
  const nodeRequire = require; // cells get another under that name
  const sources = JSON.parse(process.env.SANDLOT_KERNEL);
  const [language] = process.argv.splice(1);
  const loaded = new Map();

  // A cell may well declare a `process` of its own, so the kernel has these as parameters.
  const globals = { Array, Buffer, Error, JSON, Map, Object, Promise, Set, process, setImmediate };
  const parameters = ["module", "require", ...Object.keys(globals)];
  const values = Object.values(globals);

  function load(specifier) {
    if (!specifier.startsWith("./")) return nodeRequire(specifier);
    const name = specifier.slice(2);
    if (!loaded.has(name)) {
      const module = {};
      const options = { filename: `sandlot:${name}` };
      vm.compileFunction(sources[name], parameters, options)(module, load, ...values);
      loaded.set(name, module.exports);
    }
    return loaded.get(name);
  }

  delete process.env.SANDLOT_KERNEL;
  // A cell that passes these on to a child would start another kernel.
  process.execArgv = [];
  load("./kernel").serve(language);
})();
