// Turns a cell into the body of an async function whose declarations assign to globals.
//
// So a later cell can declare a name again, in any way, and earlier functions see the new value.
// Lines keep their numbers. The body calls `$cell`, which evaluate.js provides.
"use strict";

const { parse, children, boundNames } = require("./syntax");

const OWN_SCOPE = /Function|StaticBlock/;

function blank(text) {
  return text.replace(/[^\n]/g, " ");
}

class Rewriter {
  variables = []; // every name declared but those of functions
  imports = []; // {specifier, attributes, bindings: [[local, exported or null for all]]}
  functions = []; // top-level declarations
  edits = [];

  constructor(code) {
    this.code = code;
  }

  // Edits at one place apply in the order made: so open before visiting children, and close after.
  replace(start, end, text) {
    this.edits.push({ start, end, text });
  }

  insert(at, text) {
    this.replace(at, at, text);
  }

  erase(start, end) {
    this.replace(start, end, `;${blank(this.code.slice(start + 1, end))}`);
  }

  edited(start, end, edits) {
    let text = "";
    for (const edit of edits.sort((a, b) => a.start - b.start)) {
      text += this.code.slice(start, edit.start) + edit.text;
      start = edit.end;
    }
    return text + this.code.slice(start, end);
  }

  program({ body }) {
    if (this.code.startsWith("#!")) this.replace(0, 2, "//");
    // TypeScript ends a module with `export {}`.
    const isEmpty = (node) => node.type === "EmptyStatement" || node.specifiers?.length === 0;
    const last = body.findLast((node) => !isEmpty(node));
    for (const node of body) {
      if (node === last && node.type === "ExpressionStatement") this.insert(node.start, ";return ");
      this.topLevel(node);
    }
  }

  topLevel(node) {
    switch (node.type) {
      case "ImportDeclaration":
        return this.import(node);
      case "ExportAllDeclaration":
      case "ExportNamedDeclaration":
      case "ExportDefaultDeclaration":
        return this.export(node);
      case "VariableDeclaration":
        return /using/.test(node.kind) ? this.visit(node) : this.declaration(node);
      case "FunctionDeclaration":
        return this.function(node);
      case "ClassDeclaration":
        this.variables.push(node.id.name);
        this.insert(node.start, `;${node.id.name}=`);
        this.visit(node);
        return this.insert(node.end, ";");
      default:
        return this.visit(node);
    }
  }

  import(node) {
    const nameOf = (key) => key.name ?? key.value;
    const exported = ({ type, imported }) =>
      imported ? nameOf(imported) : type === "ImportDefaultSpecifier" ? "default" : null;
    const attributes = (node.attributes ?? []).map(({ key, value }) => [nameOf(key), value.value]);
    this.imports.push({
      specifier: node.source.value,
      attributes: Object.fromEntries(attributes),
      bindings: node.specifiers.map((each) => [each.local.name, exported(each)]),
    });
    this.erase(node.start, node.end);
  }

  export({ start, end, declaration }) {
    if (!declaration) return this.erase(start, end);
    this.erase(start, declaration.start);
    if (declaration.type.endsWith("Declaration") && declaration.id !== null) {
      return this.topLevel(declaration);
    }
    this.insert(declaration.start, "void(");
    this.visit(declaration);
    this.insert(declaration.end, ");");
  }

  /** It moves to a script of its own, where it is hoisted and global without any help. */
  function(node) {
    const first = this.edits.length;
    this.visit(node);
    const text = this.edited(node.start, node.end, this.edits.splice(first));
    this.functions.push({ ...node, text });
    this.erase(node.start, node.end);
  }

  /** `let a = 1, {b} = c` becomes `0,( a = 1, {b} = c);`, which cannot join the line before. */
  declaration(node, inLoopHead = false) {
    const { start, kind, declarations } = node;
    const names = declarations.flatMap((each) => boundNames(each.id));
    this.variables.push(...names);
    this.replace(start, start + kind.length, (inLoopHead ? "" : "0,(").padEnd(kind.length));
    for (const each of declarations) {
      this.visit(each);
      if (!each.init && kind === "let") this.insert(each.end, "=void 0");
    }
    if (inLoopHead) return;
    const seal = kind === "const" ? `,$cell.seal(${JSON.stringify(names)})` : "";
    const hasSemicolon = this.code[node.end - 1] === ";";
    this.insert(declarations.at(-1).end, `)${seal}${hasSemicolon ? "" : ";"}`);
  }

  visit(node, parent = null, nested = false) {
    if (node.type === "VariableDeclaration" && node.kind === "var" && !nested) {
      return this.declaration(node, parent.init === node || parent.left === node);
    }
    if (node.type === "MetaProperty" && node.meta.name === "import") {
      return this.replace(node.start, node.end, "$import.meta");
    }
    // Node lets a script's own import() through only behind an experimental flag.
    if (node.type === "ImportExpression") this.insert(node.start, "$");

    // Each of the cell's own awaits is a place where it stops if it has been interrupted.
    const awaits = node.type === "AwaitExpression" && !nested;
    if (awaits) this.insert(node.start + "await".length, " $cell.wait(");
    for (const child of children(node)) {
      const loops = node.await && child === node.body && !nested;
      if (loops) this.insert(child.start, "{await $cell.wait();");
      this.visit(child, node, nested || OWN_SCOPE.test(node.type));
      if (loops) this.insert(child.end, "}");
    }
    if (awaits) this.insert(node.end, ")");
  }

  hoisted() {
    let text = "";
    let at = 0;
    for (const each of this.functions) {
      text += blank(this.code.slice(at, each.start)) + each.text;
      at = each.end;
    }
    return text;
  }
}

function rewrite(code, name) {
  const tree = parse(code, name);
  const rewriter = new Rewriter(code);
  rewriter.program(tree);
  return {
    strict: tree.body[0]?.directive === "use strict",
    variables: rewriter.variables,
    functions: rewriter.functions.map((node) => node.id.name),
    imports: rewriter.imports,
    hoisted: rewriter.hoisted(),
    body: rewriter.edited(0, code.length, rewriter.edits),
  };
}

module.exports = { rewrite };
