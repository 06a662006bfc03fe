// Answers requests, one at a time.
"use strict";

const errors = require("./errors");
const interrupts = require("./interrupts");
const modules = require("./modules");
const output = require("./output");
const random = require("./random");
const results = require("./results");
const variables = require("./variables");
const wire = require("./wire");
const { evaluate } = require("./evaluate");
const { bracketed } = require("./syntax");

const waiting = [];
let count = 0;
let running = null; // the cell
let compile = null; // from TypeScript

function serve(language) {
  if (language === "typescript") {
    compile = require("./typescript").findCompiler();
    if (!compile) {
      output.write(2, "TypeScript needs its compiler: run `npm install -g typescript@5`.\n");
      process.exit(1);
    }
  }
  output.install();
  random.install();
  globalThis.require = modules.require;
  globalThis.__dirname = modules.folder;
  globalThis.display = display;
  process.on("uncaughtException", complain);
  process.on("unhandledRejection", complain);
  wire.listen((request) => {
    waiting.push(request);
    advance();
  });
  interrupts.watch(interrupt);
}

function display(value) {
  if (running) wire.result(results.displayed(value));
}

function complain(thrown) {
  output.write(2, `Uncaught ${errors.describe(thrown).traceback}\n`);
}

function advance() {
  while (!running && waiting.length) {
    const request = waiting.shift();
    if (typeof request.code === "string") {
      run(request);
    } else {
      if (variables.update(request.variables ?? {}).includes("E2B_SANDBOX_ID")) random.reseed();
      wire.end(request.id);
    }
  }
}

async function run({ id, code, envs }) {
  const cell = { id, restore: variables.override(envs ?? {}), interrupted: false, settled: false };
  const name = `cell-${++count}`;
  running = cell;
  wire.begin(id, count);
  // An interrupt may cut the stack off, so the stream that read the request must not be on it.
  await null;
  try {
    const source = bracketed(code);
    const value = await evaluate(compile ? compile(source, name) : source, name, cell, !!compile);
    if (running === cell && value !== undefined) wire.result(results.main(value));
  } catch (thrown) {
    if (running === cell) wire.error(errors.describe(thrown));
  }
  cell.settled = true;
  // Node reports the cell's unhandled rejections first, so that they are part of its output.
  setImmediate(finish, cell);
}

function interrupt() {
  if (running) {
    running.interrupted = true;
    if (!running.settled) wire.error(errors.INTERRUPTED);
    finish(running);
  }
}

function finish(cell) {
  if (running !== cell) return;
  cell.restore();
  wire.end(cell.id);
  running = null;
  advance();
}

module.exports = { serve };
