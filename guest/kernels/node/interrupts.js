// SIGINT, even when the main thread never returns to its event loop.
//
// vm's breakOnSigint would cover a cell only up to its first await. So a second thread hears the
// signal and tells the main one. If that does not answer, the inspector cuts its stack off.
"use strict";

const { Worker } = require("worker_threads");

const STATES = { idle: 0, asked: 1, terminating: 2 };
const PATIENCE_MS = 100;

/** Runs in the second thread, so it can use nothing else in this file. */
function watchdog() {
  const { parentPort, workerData } = require("worker_threads");
  const { state, idle, asked, terminating, patience } = workerData;
  process.emitWarning = () => {};
  const { Signal } = require("internal/test/binding").internalBinding("signal_wrap");

  function terminate() {
    const session = new (require("inspector").Session)();
    session.connectToMainThread();
    if (Atomics.compareExchange(state, 0, asked, terminating) !== asked)
      return session.disconnect();
    session.post("Runtime.evaluate", { expression: "$leaveAsyncScopes()" });
    session.post("Runtime.terminateExecution", () => {
      session.disconnect();
      ask(terminating);
    });
  }

  function ask(from) {
    if (Atomics.compareExchange(state, 0, from, asked) !== from) return;
    parentPort.postMessage(null);
    if (Atomics.wait(state, 0, asked, patience) === "timed-out" && process.features.inspector) {
      terminate();
    }
  }

  // process.on gives a worker no signals.
  globalThis.signal = Object.assign(new Signal(), { onsignal: () => ask(idle) });
  globalThis.signal.start(require("os").constants.signals.SIGINT);
}

function watch(onInterrupt) {
  const { idle, asked, terminating } = STATES;
  const state = new Int32Array(new SharedArrayBuffer(4));

  // A stack that is cut off never leaves its async scopes, and Node aborts when it notices.
  const { emitWarning } = process;
  process.emitWarning = () => {}; // that the module is internal
  const hooks = require("internal/test/binding").internalBinding("async_wrap");
  process.emitWarning = emitWarning;
  hooks.async_hook_fields[hooks.constants.kCheck] = 0;
  Object.defineProperty(globalThis, "$leaveAsyncScopes", {
    value: () => hooks.clearAsyncIdStack(),
  });

  process.on("SIGINT", () => {}); // until the thread is up
  const workerData = { state, ...STATES, patience: PATIENCE_MS };
  new Worker(`(${watchdog})()`, { eval: true, workerData }).on("message", () => {
    // A termination that is on its way must land here, and not in the next cell.
    let before;
    do before = Atomics.compareExchange(state, 0, asked, idle);
    while (before === terminating);
    Atomics.notify(state, 0);
    if (before === asked) onInterrupt();
  });
}

module.exports = { watch };
