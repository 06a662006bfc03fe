// The sandbox's variables, and those of one cell.
"use strict";

const { env } = process;
const given = new Map(Object.entries(env));

/** Sets only those that the sandbox has changed, so that a cell's own stay. Returns their names. */
function update(variables) {
  const changed = Object.keys(variables).filter((name) => given.get(name) !== variables[name]);
  for (const name of changed) {
    given.set(name, variables[name]);
    env[name] = variables[name];
  }
  return changed;
}

/** Returns a function that undoes it. */
function override(variables) {
  const before = Object.keys(variables).map((name) => [name, env[name]]);
  Object.assign(env, variables);
  return () => {
    for (const [name, value] of before) {
      if (value === undefined) delete env[name];
      else env[name] = value;
    }
  };
}

module.exports = { update, override };
