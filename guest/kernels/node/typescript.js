// TypeScript to JavaScript. Types are removed, not checked.
"use strict";

const Module = require("module");
const { syntaxError, sourceMaps } = require("./errors");
const modules = require("./modules");

const MAP_COMMENT = "//# sourceMappingURL=data:application/json;base64,";

function fromPackage() {
  let ts;
  try {
    ts = modules.require("typescript");
  } catch {
    return null;
  }
  if (!ts.transpileModule) return null;
  // Either keeps an import that its own cell does not use.
  const keepImports = parseInt(ts.version) < 5 ? "preserveValueImports" : "verbatimModuleSyntax";
  const compilerOptions = {
    target: "es2022",
    module: ts.ModuleKind.Preserve ?? "esnext",
    moduleDetection: "force",
    inlineSourceMap: true,
    [keepImports]: true,
  };
  return (code, name) => {
    const options = { compilerOptions, fileName: `${name}.ts`, reportDiagnostics: true };
    const { outputText, diagnostics } = ts.transpileModule(code, options);
    const problem = diagnostics.find((each) => each.file);
    if (!problem) return outputText;
    const { line, character } = problem.file.getLineAndCharacterOfPosition(problem.start);
    const message = ts.flattenDiagnosticMessageText(problem.messageText, "\n");
    throw syntaxError(message, name, code, line + 1, character);
  };
}

function fromNode() {
  const { emitWarning } = process;
  process.emitWarning = () => {}; // the first call says that it is experimental
  try {
    // Only the first has enums, and not every Node has it.
    for (const options of [{ mode: "transform", sourceMap: true }, { mode: "strip" }]) {
      try {
        Module.stripTypeScriptTypes("", options);
        return (code) => Module.stripTypeScriptTypes(code, options);
      } catch {
        continue;
      }
    }
    return null;
  } finally {
    process.emitWarning = emitWarning;
  }
}

/** Returns a function of a cell's code and name, or null if nothing here can do the job. */
function findCompiler() {
  const compile = fromPackage() ?? fromNode();
  if (!compile) return null;
  return (code, name) => {
    const compiled = compile(code, name);
    const at = compiled.lastIndexOf(MAP_COMMENT);
    if (at < 0) return compiled;
    const map = JSON.parse(Buffer.from(compiled.slice(at + MAP_COMMENT.length), "base64"));
    sourceMaps.set(name, new Module.SourceMap(map));
    return compiled.slice(0, at);
  };
}

module.exports = { findCompiler };
