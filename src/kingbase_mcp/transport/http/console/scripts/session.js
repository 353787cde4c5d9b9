// Who is signed in, what the server offers them, which database they chose, and what the tab keeps for them.

import { DETAILS, mcp } from "./client.js";

const KEPT = "kept:",
  RESULT = "result:";

export const session = { caller: null, policy: null, databases: {}, tools: new Map(), database: null };
let described = "";

// Says whether anything differs from before.
export async function refreshSession(signal) {
  const { tools, _meta } = await mcp("tools/list", {}, signal);
  const before = described,
    { caller, policy, databases, tools: facts } = _meta[DETAILS];
  described = JSON.stringify([tools, _meta]);
  if (described === before) return false;
  if (recall("caller") !== caller) forget("");
  keep("caller", caller);
  Object.assign(session, {
    caller,
    policy,
    databases,
    version: _meta["io.modelcontextprotocol/serverInfo"].version,
    tools: new Map(tools.map((tool) => [tool.name, { ...tool, ...facts[tool.name] }])),
    database: Object.hasOwn(databases, recall("database")) ? recall("database") : Object.keys(databases)[0],
  });
  return true;
}

export function chooseDatabase(name) {
  keep("database", (session.database = name));
}

export const hasSeveralDatabases = () => Object.keys(session.databases).length > 1;
export const choosesDatabase = (tool) => hasSeveralDatabases() && !tool.declared;

// A call of a tool. It always names its database, so that it can never go to the first one by default.
export function requestFor(name, given = {}, database = session.database) {
  const tool = session.tools.get(name) ?? {};
  if (tool.declared) return { name, arguments: given, database: tool.database };
  return { name, arguments: choosesDatabase(tool) ? { ...given, database } : given, database };
}

// Results hold data, so they go when a person signs out. What they typed waits for them until the tab closes.
export const keepResult = (key, value) => keep(RESULT + key, value);
export const recallResult = (key) => recall(RESULT + key);
export const forgetResults = () => forget(RESULT);

export const recall = (key) => JSON.parse(sessionStorage.getItem(KEPT + key));

export function keep(key, value) {
  const put = () => sessionStorage.setItem(KEPT + key, JSON.stringify(value));
  sessionStorage.removeItem(KEPT + key);
  try {
    put();
  } catch {
    // The storage is full. Older results make room, and what still does not fit lasts until a reload.
    forgetResults();
    try {
      put();
    } catch {}
  }
}

function forget(prefix) {
  for (const key of Object.keys(sessionStorage)) if (key.startsWith(KEPT + prefix)) sessionStorage.removeItem(key);
}
