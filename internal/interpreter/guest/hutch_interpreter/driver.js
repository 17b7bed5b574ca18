// Runs code as a browser's console does: V8's own REPL mode allows a top-level await, and a name to be declared again.
"use strict";

const inspector = require("node:inspector");
const Module = require("node:module");
const net = require("node:net");
const path = require("node:path");
const readline = require("node:readline");
const util = require("node:util");
const vm = require("node:vm");

const MAX_RESULT_BYTES = 16 << 20;
// The interpreter's parser recurses, as those of many clients do.
const MAX_JSON_DEPTH = 100;
const PACKAGED = "/usr/share/nodejs/";

const [fd, language] = process.argv.splice(2);
const channel = new net.Socket({ fd: Number(fd) });
const session = new inspector.Session();
const { stringify, parse } = JSON;
let count = 0;
let interrupt = () => {};

function say(type, fields) {
  const line = stringify({ type, count, ...fields }) + "\n";
  channel.write(Buffer.byteLength(line) > MAX_RESULT_BYTES ? stringify({ type: "too_large", count }) + "\n" : line);
}

// Code finds its modules from the context's folder.
const home = new Module(path.join(process.cwd(), "[cell]"));
home._compile("module.exports = (name, options) => import(name, options)", home.id);
globalThis.require = Module.createRequire(home.id);
const own = { load: home.exports, value: undefined };
Object.defineProperty(globalThis, "__hutch", { value: own });

// A script cannot import or export, so those become calls and plain declarations. Lines keep their numbers.
function asScript(code) {
  if (!/\b(import|export)\b/.test(code)) return code;
  const tree = require(PACKAGED + "acorn").parse(code, { ecmaVersion: "latest", allowImportExportEverywhere: true, allowAwaitOutsideFunction: true });
  const edits = [];
  const visit = (node) => {
    if (node.type === "ImportDeclaration") edits.push([node.start, node.end, importAsCall(node)]);
    if (node.type === "ImportExpression") edits.push([node.start, node.start + "import".length, "__hutch.load"]);
    if (node.type?.startsWith?.("Export") && node.type.endsWith("Declaration")) edits.push([node.start, node.declaration?.start ?? node.end, ""]);
    for (const child of Object.values(node)) if (child && typeof child === "object") visit(child);
  };
  visit(tree);
  for (const [start, end, text] of edits.sort((a, b) => b[0] - a[0])) {
    code = code.slice(0, start) + text + code.slice(start, end).replace(/[^\n]/g, "") + code.slice(end);
  }
  return code;
}

function importAsCall({ specifiers, source }) {
  const loaded = `await __hutch.load(${stringify(source.value)})`;
  const bindings = specifiers.map(({ type, local, imported }) => {
    const member = type === "ImportNamespaceSpecifier" ? "" : `[${stringify(imported?.name ?? imported?.value ?? "default")}]`;
    return `const ${local.name} = (${loaded})${member};`;
  });
  return bindings.join(" ") || `;void ${loaded};`;
}

function withoutTypes(code) {
  const ts = require(PACKAGED + "typescript");
  // An import that this code does not use may be for the next.
  const compilerOptions = { target: "es2020", module: "esnext", preserveValueImports: true };
  const { outputText, diagnostics } = ts.transpileModule(code, { compilerOptions, reportDiagnostics: true });
  const fault = diagnostics.find((diagnostic) => diagnostic.file);
  if (fault) throw new SyntaxError(ts.flattenDiagnosticMessageText(fault.messageText, "\n"));
  return outputText;
}

function valueOf({ objectId, value, unserializableValue }) {
  session.post("Runtime.callFunctionOn", {
    objectId: globalID, functionDeclaration: "function (value) { __hutch.value = value }", arguments: [{ objectId, value, unserializableValue }],
  });
  const found = own.value;
  own.value = undefined;
  return found;
}

function evaluate(code) {
  return new Promise((resolve, reject) => {
    const expression = `${code}\n//# sourceURL=cell-${count}`;
    interrupt = () => reject(Object.assign(new Error("the code was interrupted"), { name: "Interrupted" }));
    own.begin = () => {
      say("begun");
      session.post("Runtime.evaluate", { expression, replMode: true, awaitPromise: true, objectGroup: "cell" }, (failure, answer) => {
        if (failure) reject(failure);
        else if (answer.exceptionDetails) reject(valueOf(answer.exceptionDetails.exception));
        else Promise.resolve(valueOf(answer.result)).then(resolve, reject);
      });
    };
    try {
      vm.runInThisContext("__hutch.begin()", { breakOnSigint: true, filename: __filename });
    } catch {
      interrupt();
    }
  });
}

const isShallow = (json, levels) => !json || typeof json !== "object" || (levels > 0 && Object.values(json).every((member) => isShallow(member, levels - 1)));

function bundle(value) {
  const data = { "text/plain": util.inspect(value, { depth: 4 }) };
  if (Array.isArray(value) || (value && Object.getPrototypeOf(value) === Object.prototype)) {
    try {
      const json = parse(stringify(value));
      if (isShallow(json, MAX_JSON_DEPTH)) data["application/json"] = json;
    } catch {
      // It has a cycle or a BigInt, and so only its text.
    }
  }
  return data;
}

function describe(thrown) {
  if (!util.types.isNativeError(thrown)) return { name: "Error", value: util.inspect(thrown), traceback: "" };
  const lines = String(thrown.stack).split("\n");
  const ours = lines.findIndex((line) => /^\s+at /.test(line) && (line.includes("node:inspector") || line.includes(__filename)));
  const traceback = thrown.name === "Interrupted" ? "" : lines.slice(0, ours < 0 ? undefined : ours).join("\n");
  return { name: String(thrown.name), value: String(thrown.message), traceback };
}

function setEnv(values) {
  for (const [name, value] of Object.entries(values)) {
    if (value === null) delete process.env[name];
    else process.env[name] = value;
  }
}

// V8's generator cannot be seeded again, so a copy of a sandbox gets another: sfc32. One that the code has put in stays.
let ourRandom = Math.random;
const state = new Uint32Array(4);

function next32() {
  const drawn = (state[0] + state[1] + state[3]++) >>> 0;
  state[0] = state[1] ^ (state[1] >>> 9);
  state[1] = state[2] + (state[2] << 3);
  state[2] = ((state[2] << 21) | (state[2] >>> 11)) + drawn;
  return drawn;
}

function reseed(seed) {
  Buffer.from(state.buffer).write(seed, "hex");
  if (Math.random === ourRandom) Math.random = ourRandom = () => ((next32() >>> 5) * 2 ** 26 + (next32() >>> 6)) / 2 ** 53;
}

// Output that a full pipe has held back must come before the end.
const flushed = (stream) => stream.writableLength > 0 && new Promise((resolve) => stream.write("", resolve));

async function run(request) {
  count = request.count;
  if (request.seed) reseed(request.seed);
  setEnv(request.changes);
  const before = Object.fromEntries(Object.keys(request.env).map((name) => [name, process.env[name] ?? null]));
  setEnv(request.env);
  try {
    const value = await evaluate(asScript(language === "typescript" ? withoutTypes(request.code) : request.code));
    if (value !== undefined) say("result", { data: bundle(value) });
  } catch (thrown) {
    say("error", describe(thrown));
  }
  setEnv(before);
  session.post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
  await Promise.all([flushed(process.stdout), flushed(process.stderr)]);
  say("done");
}

let globalID;
session.connect();
session.post("Runtime.evaluate", { expression: "globalThis" }, (_, answer) => (globalID = answer.result.objectId));
process.on("SIGINT", () => interrupt());
process.on("uncaughtException", (thrown) => console.error("Uncaught", thrown));
readline.createInterface({ input: channel }).on("line", (line) => run(parse(line)));
say("ready");
