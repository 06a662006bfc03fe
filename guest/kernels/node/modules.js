// `require` and `import` for cells: from the context's folder, and then from npm's global ones.
"use strict";

const fs = require("fs");
const Module = require("module");
const path = require("path");
const { pathToFileURL } = require("url");

const folder = process.cwd();
const filename = path.join(folder, "[cell]");
const local = Module.createRequire(filename);

function packageFolders() {
  const { NPM_CONFIG_PREFIX, npm_config_prefix } = process.env;
  const own = path.resolve(process.execPath, "../..");
  const prefixes = [NPM_CONFIG_PREFIX, npm_config_prefix, own, "/usr/local", "/usr"];
  const global = prefixes.filter(Boolean).map((prefix) => path.join(prefix, "lib/node_modules"));
  return [...new Set([...Module._nodeModulePaths(folder), ...global, ...Module.globalPaths])];
}

/**
 * The file on whose behalf Node is to resolve the specifier.
 *
 * Node must not be asked for a package that is missing: it would remember that there is no
 * package.json, and so fail after `npm install` too.
 */
function referrer(specifier, code) {
  if (/^([./#]|\w+:)/.test(specifier) || Module.isBuiltin(specifier)) return filename;
  const name = specifier.split("/", specifier.startsWith("@") ? 2 : 1).join("/");
  const has = (parent) => ["", ".js"].some((end) => fs.existsSync(path.join(parent, name + end)));
  const found = packageFolders().find(has);
  if (found) return path.join(found, "[cell]");
  const message = `Cannot find module '${specifier}'. To install it, run \`npm install ${name}\``;
  throw Object.assign(new Error(message), { code });
}

function requirer(specifier) {
  return Module.createRequire(referrer(specifier, "MODULE_NOT_FOUND"));
}

const cellRequire = Object.assign((specifier) => requirer(specifier)(specifier), local, {
  resolve: (specifier, options) =>
    (options ? local : requirer(specifier)).resolve(specifier, options),
});

const importers = new Map();

function importer(file) {
  if (!importers.has(file)) {
    const module = new Module(file);
    module._compile("module.exports = (specifier, options) => import(specifier, options)", file);
    importers.set(file, module.exports);
  }
  return importers.get(file);
}

async function cellImport(target, options) {
  let specifier = String(target);
  const file = referrer(specifier, "ERR_MODULE_NOT_FOUND");
  if (file !== filename && path.basename(path.dirname(file)) !== "node_modules") {
    // Only require looks in NODE_PATH and in Debian's folders.
    specifier = pathToFileURL(local.resolve(specifier)).href;
  }
  return importer(file)(specifier, options);
}

cellImport.meta = { url: pathToFileURL(filename).href, dirname: folder, filename };

module.exports = { require: cellRequire, import: cellImport, folder };
