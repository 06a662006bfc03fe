// A Math.random that can be reseeded, as V8's cannot. It is the SFC32 generator.
"use strict";

const fs = require("fs");

const state = new Uint32Array(4);

function reseed() {
  // Not from `crypto`, whose generator is in the memory that forks share.
  const fd = fs.openSync("/dev/urandom", "r");
  fs.readSync(fd, state);
  fs.closeSync(fd);
}

function next() {
  const result = (state[0] + state[1] + state[3]++) >>> 0;
  state[0] = state[1] ^ (state[1] >>> 9);
  state[1] = state[2] + (state[2] << 3);
  state[2] = ((state[2] << 21) | (state[2] >>> 11)) + result;
  return result;
}

function install() {
  reseed();
  Math.random = function random() {
    return ((next() >>> 5) * 2 ** 26 + (next() >>> 6)) / 2 ** 53;
  };
}

module.exports = { install, reseed };
