// An MCP client of the stateless protocol, which holds no session and can be asked to confirm.

const PROTOCOL = "2026-07-28";
const ENVELOPE = {
  "io.modelcontextprotocol/protocolVersion": PROTOCOL,
  "io.modelcontextprotocol/clientCapabilities": { elicitation: { form: {} } },
};
const STATUS_SECONDS = 10;
const PREVIEW = "\n\nPreview: ";

const byId = (id) => document.getElementById(id);
const forms = new Map();
let running = new AbortController();

// Talking to the server

class NeedsToken extends Error {}

async function ask(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = { Accept: "application/json", ...options.headers };
  if (token) headers.Authorization = `Bearer ${token}`;
  const response = await fetch(path, { ...options, headers });
  const body = await response.json().catch(() => ({ error: { message: `HTTP ${response.status}` } }));
  if (response.status === 401) throw new NeedsToken(token ? body.error.message : "");
  if (body.error) throw new Error(body.error.message);
  return body;
}

async function mcp(method, params = {}, signal = undefined) {
  const headers = { "Content-Type": "application/json", "MCP-Protocol-Version": PROTOCOL, "Mcp-Method": method };
  if (params.name) headers["Mcp-Name"] = params.name;
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method, params: { ...params, _meta: ENVELOPE } });
  return (await ask("mcp", { method: "POST", headers, body, signal })).result;
}

// Forms

function control(name, schema) {
  const placeholder = schema.default ?? { array: '["first", "second"]', object: "{}" }[schema.type] ?? "";
  const choices = schema.enum ?? (schema.type === "boolean" && [true, false]);
  if (choices) {
    const options = choices.map((choice) => element("option", { value: choice }, String(choice)));
    return element("select", { name }, element("option", { value: "" }, String(placeholder)), ...options);
  }
  if (name === "sql") return element("textarea", { name, rows: 5, spellcheck: false });
  return element("input", { name, placeholder, spellcheck: false, autocomplete: "off" });
}

function fieldsOf({ properties = {}, required = [] }) {
  // The server asks before it writes, so `confirmed` has no use here.
  return Object.entries(properties).filter(([name]) => name !== "confirmed").map(([name, schema]) => {
    const input = Object.assign(control(name, schema), { required: required.includes(name) });
    const hint = element("small", {}, schema.description ?? "");
    return element("label", {}, element("span", {}, name + (input.required ? " *" : ""), hint), input);
  });
}

// Everything goes as typed: the server converts it, and no long number loses a digit on the way.
function typedArguments() {
  return Object.fromEntries([...new FormData(byId("arguments"))].filter(([, value]) => value !== ""));
}

// Calls

function showResult(kind, ...parts) {
  byId("result").className = kind;
  byId("result").replaceChildren(...parts);
}

async function call(params) {
  running.abort();
  const { signal } = (running = new AbortController());
  const began = performance.now();
  showResult("");
  showRunning(true);
  try {
    const result = await mcp("tools/call", params, signal);
    byId("timing").textContent = `${Math.round(performance.now() - began)} ms`;
    if (result.resultType === "input_required") return showQuestion(params, result);
    const text = result.content.map((part) => part.text).join("\n");
    if (result.isError) showResult("error", verbatim(text));
    else showResult("done", ...render(text));
  } catch (error) {
    if (error instanceof NeedsToken) showSignIn(error.message);
    else if (!signal.aborted) showResult("error", verbatim(error.message));
  } finally {
    if (!signal.aborted) showRunning(false);
  }
}

function showRunning(isRunning) {
  byId("run").disabled = isRunning;
  byId("stop").hidden = !isRunning;
  if (isRunning) byId("timing").textContent = "";
}

function stop() {
  running.abort();
  showRunning(false);
}

function showQuestion(params, { inputRequests, requestState }) {
  const [[key, { params: { message } }]] = Object.entries(inputRequests);
  const button = (id, className, label, answer) => {
    const onclick = () => call({ ...params, requestState, inputResponses: { [key]: answer } });
    return element("button", { id, className, onclick }, label);
  };
  // The statement is shown letter for letter, even if part of it looks like a table.
  const preview = Math.max(0, message.lastIndexOf(PREVIEW));
  const actions = element(
    "div",
    { className: "actions" },
    button("confirm", "danger", "Confirm", { action: "accept", content: { approve: true } }),
    button("cancel", "", "Cancel", { action: "decline" }),
  );
  showResult("question", verbatim(message.slice(0, preview)), ...render(message.slice(preview)), actions);
}

// Pages

function showPage() {
  const name = location.hash.slice(1) || "connect";
  const { tool, fields } = forms.get(name.replace(/^tools\//, "")) ?? {};
  stop();
  showResult("");
  byId("timing").textContent = "";
  byId("connect").hidden = Boolean(tool);
  byId("tool").hidden = !tool;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  if (!tool) return;
  for (const key of ["title", "name", "description"]) byId(key).textContent = tool[key];
  byId("run").textContent = tool.annotations.readOnlyHint ? "Run" : "Preview";
  byId("fields").replaceChildren(...fields);
  byId("fields").querySelector("[name]")?.focus();
}

function showClients(clients) {
  const choice = byId("client");
  choice.replaceChildren(...Object.keys(clients).map((name) => element("option", {}, name)));
  choice.onchange = () => {
    const { configuration, place } = clients[choice.value];
    byId("configuration").textContent = JSON.stringify(configuration, null, 2);
    byId("place").textContent = `Merge this into ${place}, and put in your token if the server needs one.`;
    byId("copy").textContent = "Copy";
  };
  choice.value = "claude-code";
  choice.onchange();
}

function showSignIn(problem) {
  sessionStorage.removeItem("token");
  byId("workspace").hidden = byId("sign-out").hidden = true;
  byId("sign-in").hidden = false;
  byId("sign-in-problem").textContent = problem;
  byId("token").focus();
}

async function showStatus() {
  const labels = { ready: "Ready", degraded: "A database is down", unavailable: "Database unavailable" };
  try {
    const [health, { status }] = await Promise.all([ask("health"), ask("ready")]);
    const minutes = Math.floor(health.uptime / 60);
    const uptime = `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
    byId("activity").textContent = `${health.activeSessions} of ${health.maxSessions} sessions · up ${uptime}`;
    Object.assign(byId("status"), { className: status, textContent: labels[status] });
  } catch {
    Object.assign(byId("status"), { className: "unavailable", textContent: "Server unreachable" });
  }
}

// The server prints a link that ends in #token=..., which must not stay in the address bar.
function takeTokenFromLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return false;
  sessionStorage.setItem("token", token);
  history.replaceState(null, "", location.pathname + location.search);
  return true;
}

async function load() {
  try {
    const url = new URL("mcp", location.href);
    const [server, { tools }, clients] = await Promise.all([
      mcp("server/discover"),
      mcp("tools/list"),
      ask(`clients?${new URLSearchParams({ url })}`),
    ]);
    byId("version").textContent = server._meta["io.modelcontextprotocol/serverInfo"].version;
    byId("instructions").textContent = server.instructions;
    forms.clear();
    for (const tool of tools) forms.set(tool.name, { tool, fields: fieldsOf(tool.inputSchema) });
    const link = ({ name, annotations }) =>
      element("a", { href: `#tools/${name}`, className: annotations.readOnlyHint ? "" : "writes" }, name);
    byId("tools").replaceChildren(...tools.map(link));
    showClients(clients);
    showPage();
    byId("sign-in").hidden = true;
    byId("workspace").hidden = false;
    byId("sign-out").hidden = !sessionStorage.getItem("token");
  } catch (error) {
    showSignIn(error.message);
  }
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value.trim().replace(/^Bearer +/i, ""));
  byId("token").value = "";
  load();
};
byId("sign-out").onclick = () => {
  sessionStorage.removeItem("token");
  location.reload();
};
byId("arguments").onsubmit = (event) => {
  event.preventDefault();
  call({ name: byId("name").textContent, arguments: typedArguments() });
};
byId("arguments").onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("run").click();
};
// Confirm must never stand under a statement other than the one that it would run.
byId("arguments").oninput = () => byId("result").className === "question" && showResult("");
byId("stop").onclick = () => {
  stop();
  showResult("error", verbatim("Stopped. A write that had reached its commit may still have been made."));
};
byId("copy").onclick = () => {
  // The newer clipboard API is missing on a page that is served over plain HTTP.
  getSelection().selectAllChildren(byId("configuration"));
  if (document.execCommand("copy")) byId("copy").textContent = "Copied";
};
addEventListener("hashchange", () => (takeTokenFromLink() ? load() : showPage()));
setInterval(() => document.hidden || showStatus(), STATUS_SECONDS * 1000);
takeTokenFromLink();
showStatus();
load();
