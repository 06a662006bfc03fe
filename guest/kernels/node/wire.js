// Requests and frames.
"use strict";

const fs = require("fs");
const net = require("net");
const { write } = require("./output");

const PIECE = 4000; // a whole frame must fit in PIPE_BUF
const OBJECT_LIMIT = 16 << 20;
let current = "";

function listen(onRequest) {
  // Node has no dup2, but a pipe can be opened again, and open takes the lowest free number.
  const fd = fs.openSync("/proc/self/fd/0", fs.constants.O_RDONLY | fs.constants.O_NONBLOCK);
  fs.closeSync(0);
  fs.openSync("/dev/null", "r");

  let partial = "";
  new net.Socket({ fd, writable: false })
    .setEncoding("utf8")
    .on("data", (text) => {
      const lines = text.split("\n");
      lines[0] = partial + lines[0];
      partial = lines.pop();
      for (const request of lines.map(toRequest)) if (request) onRequest(request);
    })
    .on("end", () => process.exit(0));
}

function toRequest(line) {
  try {
    const request = JSON.parse(line);
    return typeof request.id === "string" ? request : null;
  } catch {
    return null;
  }
}

function frame(fd, id, letter, payload = "") {
  write(fd, `\x1e${id}${letter}${payload}\n`);
}

function encode(value) {
  const escape = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value).replace(/[^ -~]/g, escape);
}

function send(letter, json) {
  for (let start = 0; start < json.length; start += PIECE) {
    frame(1, current, start ? "+" : "<", json.slice(start, start + PIECE));
  }
  frame(1, current, letter);
}

/** Leaves out the largest formats until the rest fit. */
function result(fields) {
  let json;
  while ((json = encode(fields)).length > OBJECT_LIMIT) {
    const [[largest]] = Object.keys(fields)
      .map((name) => [name, encode(fields[name]).length])
      .sort((a, b) => b[1] - a[1]);
    delete fields[largest];
    write(2, `[sandlot: a result's ${largest} was cut: the limit is 16 MiB]\n`);
  }
  send("R", json);
}

function error(fields) {
  send("E", encode(fields));
}

function begin(id, count) {
  current = id;
  for (const fd of [1, 2]) frame(fd, id, "B", count);
}

function end(id) {
  for (const fd of [1, 2]) frame(fd, id, "Z");
}

module.exports = { listen, begin, result, error, end };
