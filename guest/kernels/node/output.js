// A stdout and a stderr that have written everything by the time that they return.
//
// Node's own queue what a full pipe refuses, which would put it after the cell's end.
"use strict";

const { writeSync } = require("fs");
const { Writable } = require("stream");

const nap = new Int32Array(new SharedArrayBuffer(4));

function write(fd, data, encoding) {
  const bytes = typeof data === "string" ? Buffer.from(data, encoding) : data;
  let done = 0;
  do {
    try {
      done += writeSync(fd, bytes, done);
    } catch (error) {
      // A child that shares the pipe can make it non-blocking, as any Node does.
      if (error.code !== "EAGAIN" && error.code !== "EINTR") throw error;
      Atomics.wait(nap, 0, 0, 1);
    }
  } while (done < bytes.byteLength);
}

class Output extends Writable {
  constructor(fd) {
    super({ autoDestroy: false });
    this.fd = fd;
    this.setMaxListeners(0); // an interrupted console.log leaves one behind
  }

  // Not _write: interrupted there, Writable would wait for ever for that write to finish.
  write(data, ...rest) {
    const [encoding, callback] = typeof rest[0] === "function" ? [undefined, rest[0]] : rest;
    write(this.fd, data, encoding);
    if (callback) process.nextTick(callback, null);
    return true;
  }

  // Later cells need it open.
  end(...rest) {
    if (typeof rest.at(-1) === "function") process.nextTick(rest.pop());
    if (rest[0]) this.write(...rest);
    process.nextTick(() => this.emit("finish"));
    return this;
  }

  destroy() {
    return this;
  }
}

function install() {
  for (const [name, fd] of Object.entries({ stdout: 1, stderr: 2 })) {
    Object.defineProperty(process, name, { value: new Output(fd), configurable: true });
  }
}

module.exports = { write, install };
