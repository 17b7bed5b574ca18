// The official MCP client against real sandboxes, over both transports.
import assert from "node:assert/strict";
import http from "node:http";
import { after, before, describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const { HUTCH_URL, HUTCH_TOKEN, HUTCH_PROGRAM, INTERPRETER_RUNTIME } = process.env;
const headers = { Authorization: `Bearer ${HUTCH_TOKEN}` };
const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

// Each takes the same settings: flags for the one, and a query for the other.
const transports = {
  stdio: (settings) =>
    new StdioClientTransport({
      command: HUTCH_PROGRAM,
      args: ["mcp", ...Object.entries(settings).map(([key, value]) => `--${key}=${value}`)],
      env: { HUTCH_URL, HUTCH_TOKEN },
    }),
  http: (settings) =>
    new StreamableHTTPClientTransport(new URL(`${HUTCH_URL}/mcp?${new URLSearchParams(settings)}`), { requestInit: { headers } }),
};

async function connect(transport) {
  const client = new Client({ name: "test", version: "1" });
  await client.connect(transport);
  const call = async (name, args, options) => {
    const { content, isError } = await client.callTool({ name, arguments: args }, undefined, { timeout: 180_000, ...options });
    return { text: content[0].text, images: content.slice(1), failed: isError === true };
  };
  const expecting = (failure) => async (name, args) => {
    const { text, failed } = await call(name, args);
    assert.equal(failed, failure, text);
    return text;
  };
  const ok = expecting(false);
  const close = async () => {
    await transport.terminateSession?.();
    await client.close();
  };
  return { client, call, ok, fails: expecting(true), sh: (command) => ok("run_command", { command }), close };
}

async function api(method, path) {
  const response = await fetch(`${HUTCH_URL}/v1${path}`, { method, headers: { ...headers, Prefer: "wait" } });
  assert.ok(response.ok, `${method} ${path}: ${response.status}`);
  return response.json();
}
const list = async (kind) => (await api("GET", `/${kind}`)).data;

async function eventually(holds) {
  for (const deadline = Date.now() + 120_000; !(await holds()); await sleep(50)) {
    assert.ok(Date.now() < deadline, `gave up on ${holds}`);
  }
}

// Node does not resolve the names below localhost.
function browse(address) {
  const url = new URL(address);
  const get = (path, more) =>
    new Promise((resolve, reject) =>
      http.get({ host: "127.0.0.1", port: url.port, path, headers: { Host: url.host, ...more } }, resolve).on("error", reject),
    );
  return get(url.pathname + url.search).then(async (first) => {
    const page = await get(first.resume().headers.location, { Cookie: first.headers["set-cookie"][0].split(";")[0] });
    return Buffer.concat(await page.toArray()).toString();
  });
}

for (const [name, transport] of Object.entries(transports)) {
  describe(name, () => {
    let s;
    before(async () => (s = await connect(transport({ template: "base", allow: "allowed.example:443" }))));
    after(() => s.client.close());

    test("the tools are described, and none takes a policy", async () => {
      const { tools } = await s.client.listTools();
      const argumentsOf = Object.fromEntries(tools.map((tool) => [tool.name, Object.keys(tool.inputSchema.properties).sort().join()]));
      assert.deepEqual(argumentsOf, {
        run_command: "command,cwd,timeout_seconds",
        run_code: "code,language,timeout_seconds",
        read_file: "max_lines,offset,path,start_line",
        write_file: "content,path",
        edit_file: "new_text,old_text,path,replace_all",
        list_files: "depth,path",
        preview_port: "port",
        snapshot: "name",
        rollback: "name",
      });
      assert.match(s.client.getInstructions(), /reaches only allowed\.example \(ports 443\)/);
      assert.match(await s.fails("run_command", { command: "true", allow: ["other.example"] }), /allow/);
      assert.deepEqual(await list("sandboxes"), [], "there is no sandbox before it is needed");
    });

    test("the first calls share one sandbox", async () => {
      const hosts = await Promise.all([1, 2, 3].map(() => s.sh("hostname")));
      assert.equal(new Set(hosts).size, 1);
      assert.equal((await list("sandboxes")).length, 1);
    });

    test("a command's output, exit code and timeout", async () => {
      assert.equal(await s.sh(`echo "it's" $((6 * 7)) {a,b}; echo err >&2; printf '\\377é'`), "it's 42 a b\nerr\n\ufffdé\n[exit code 0]");
      assert.equal(await s.fails("run_command", { command: "pwd; exit 3", cwd: "/tmp" }), "/tmp\n[exit code 3]");
      assert.match(await s.fails("run_command", { command: "sleep 600", timeout_seconds: 1 }), /exit code 124: it timed out/);
      assert.match(await s.fails("run_command", { command: "true", cwd: "/nowhere" }), /\/nowhere/);
      assert.match(await s.fails("run_command", { command: "true", timeout_seconds: -1 }), /from 1 to 3600/);
    });

    test("a call that is cancelled ends its command", async () => {
      const giveUp = new AbortController();
      const call = s.call("run_command", { command: "echo $$ >pid; exec sleep 600" }, { signal: giveUp.signal });
      await eventually(async () => /^\d+\n$/.test((await s.call("read_file", { path: "pid" })).text));
      giveUp.abort();
      await assert.rejects(call);
      await eventually(async () => (await s.call("run_command", { command: "kill -0 $(cat pid)" })).failed);
    });

    test("long output is cut, and the rest can be read", async () => {
      const text = await s.sh("seq 400000");
      assert.ok(text.length < 17_000 && text.startsWith("1\n2\n") && text.endsWith("\n400000\n[exit code 0]"));
      const [, last, path, offset] = text.match(/(\d+)\n\[\d+ of 2688895 bytes are left out.* is in (\S+):.* offset (\d+)\]/);
      assert.ok((await s.ok("read_file", { path, offset: Number(offset) })).startsWith(`${Number(last) + 1}\n`));
      assert.match(await s.ok("read_file", { path, start_line: 200000, max_lines: 2 }), /^200000\n200001\n\[the file has 2688895 bytes/);
      await s.sh(`seq 400000 | cmp - ${path}`);
    });

    test("files are written, edited, listed and read", async () => {
      const path = "a dir/é $x.txt";
      await s.ok("write_file", { path, content: "one two two three\n" });
      assert.match(await s.fails("edit_file", { path, old_text: "two", new_text: "2" }), /more than once/);
      await Promise.all([
        s.ok("edit_file", { path, old_text: "one", new_text: "1" }),
        s.ok("edit_file", { path, old_text: "two", new_text: "2", replace_all: true }),
        s.ok("edit_file", { path, old_text: " three", new_text: "" }),
      ]);
      assert.equal(await s.ok("read_file", { path }), "1 2 2\n");
      assert.match(await s.ok("list_files", { depth: 2 }), /a dir\/\n.*a dir\/é \$x\.txt \(6 bytes\)\n/);
      assert.match(await s.fails("read_file", { path: "missing" }), /missing.*list_files/);
      assert.match(await s.fails("read_file", { path, offset: 7 }), /6/);
      assert.match(await s.fails("read_file", { path: "/bin/sh" }), /neither text nor an image/);
      assert.match(await s.fails("write_file", { path: "/etc/motd", content: "" }), /sudo/);
      assert.match(await s.fails("write_file", { path: "~/note", content: "" }), /only a shell knows ~/);
    });

    test("an image comes as one", async () => {
      await s.sh(`echo ${PIXEL} | base64 -d >pixel`);
      assert.deepEqual((await s.call("read_file", { path: "pixel" })).images, [{ type: "image", mimeType: "image/png", data: PIXEL }]);
    });

    test("a denial is explained", async () => {
      const text = await s.fails("run_command", { command: "curl -sS https://denied.example/" });
      assert.match(text, /network denied: .*denied\.example/);
      assert.match(text, /trying again will not help.*ask the user to allow denied\.example/);
    });

    test("code without an interpreter says how to get one", async () => {
      assert.match(await s.fails("run_code", { code: "1" }), /use run_command.*hutch setup code-interpreter/);
    });

    test("a preview reaches a server in the background", async () => {
      await s.sh("echo hello >index.html; python -m http.server 8000 >server.log 2>&1 &");
      await s.sh("until curl -s localhost:8000; do sleep 0.1; done");
      assert.equal(await browse(await s.ok("preview_port", { port: 8000 })), "hello\n");
      assert.match(await s.fails("preview_port", { port: 70000 }), /port/);
    });

    test("a rollback brings files and processes back", async () => {
      await s.ok("snapshot", { name: "good" });
      await s.sh("echo second >index.html");
      await s.ok("snapshot", { name: "good" });
      assert.equal((await list("snapshots")).length, 1);
      await s.sh("rm index.html");
      assert.match(await s.fails("rollback", { name: "other" }), /the names are \["good"\]/);
      await s.ok("rollback", { name: "good" });
      assert.equal(await s.sh("curl -s localhost:8000"), "second\n[exit code 0]");
    });

    test("a sandbox that was paused, stopped or deleted from outside", async () => {
      const path = `/sandboxes/${(await list("sandboxes"))[0].id}`;
      await api("POST", `${path}:pause`);
      await s.sh("test -e index.html");
      await api("POST", `${path}:stop`);
      assert.match(await s.fails("list_files", {}), /has stopped.*was started again/);
      await s.sh("test -e index.html");
      await api("DELETE", path);
      assert.match(await s.fails("list_files", {}), /was deleted.*the next call gets a new one/);
      await s.sh("test ! -e index.html");
    });

    test("the end leaves nothing, even during a call", async () => {
      await s.ok("snapshot", { name: "last" });
      const unfinished = s.call("run_command", { command: "touch begun; sleep 600" }).catch(() => ({ failed: true }));
      await s.sh("until test -e begun; do sleep 0.05; done");
      await s.close();
      assert.ok((await unfinished).failed);
      await eventually(async () => (await list("sandboxes")).length === 0);
      assert.deepEqual(await list("snapshots"), []);
    });

    test("by default, code keeps its state and its plots come as images", async (t) => {
      const cell = await connect(transport({ runtime: INTERPRETER_RUNTIME, "no-new-privileges": true }));
      t.after(async () => {
        await cell.close();
        await eventually(async () => (await list("sandboxes")).length === 0);
      });
      assert.equal(await cell.ok("run_code", { code: "x = 6" }), "[it ran, with no output]");
      assert.match(await cell.fails("run_code", { code: "print('before'); x / 0" }), /^before\n.*ZeroDivisionError: division by zero/s);
      assert.match(await cell.fails("run_code", { code: "while True: pass", timeout_seconds: 1 }), /it timed out/);
      assert.match(await cell.fails("run_code", { code: "import socket; socket.gethostbyname('a.example')" }), /network denied: .*a\.example/);
      assert.match(await cell.fails("run_code", { code: "1", language: "cobol" }), /python/);
      assert.match(await cell.ok("run_code", { code: "print('a' * 10**5); x * 7" }), /of 100004 bytes are left out.*\na+\n42\n$/);

      await cell.ok("write_file", { path: "ys.txt", content: "1 4 9" });
      const code = "import matplotlib.pyplot as plt; plt.plot(open('ys.txt').read().split()); plt.show()";
      const { text, images } = await cell.call("run_code", { code });
      assert.equal(text, "[image 1]\n");
      assert.deepEqual([images.length, images[0].mimeType], [1, "image/png"]);
      assert.ok(Buffer.from(images[0].data, "base64").readUInt32BE(16) > 300, "it is as wide as a plot");
    });
  });
}
