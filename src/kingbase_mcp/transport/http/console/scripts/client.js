// An MCP client of the stateless protocol, which holds no session and can be asked to confirm.

import { t } from "./language.js";

const PROTOCOL = "2026-07-28";
export const DETAILS = "kingbase-mcp/details";
const ENVELOPE = {
  "io.modelcontextprotocol/protocolVersion": PROTOCOL,
  "io.modelcontextprotocol/clientCapabilities": { elicitation: { form: {} } },
  [DETAILS]: true,
};

// The request was turned away before it could do anything.
export class Rejected extends Error {}
export class NeedsToken extends Rejected {}

// Gives the response, whatever its status is. It announces "unauthorized" and "unreachable" on the window.
export async function send(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = { Accept: "application/json", ...options.headers };
  if (token) headers.Authorization = `Bearer ${token}`;
  const response = await fetch(path, { ...options, headers, cache: "no-store" }).catch(() => {
    if (!options.signal?.aborted) dispatchEvent(new Event("unreachable"));
    throw new Error(t("The server cannot be reached."));
  });
  if (response.status !== 401) return response;
  const error = new NeedsToken(token ? t("That token is wrong, or has expired.") : "");
  if (token === sessionStorage.getItem("token")) dispatchEvent(new CustomEvent("unauthorized", { detail: error }));
  throw error;
}

export async function json(response) {
  const unreadable = t("The server's reply could not be read (HTTP {status}).", { status: `${response.status}` });
  const body = await response.json().catch(() => ({ error: { message: unreadable } }));
  if (!body.error) return body;
  // Other statuses may come from a proxy that gave up waiting.
  const isRejected = [400, 403, 404, 413, 421, 429].includes(response.status);
  throw new (isRejected ? Rejected : Error)(body.error.message);
}

export async function mcp(method, params = {}, signal = undefined) {
  const headers = { "Content-Type": "application/json", "MCP-Protocol-Version": PROTOCOL, "Mcp-Method": method };
  const name = params.name ?? params.uri;
  if (name) headers["Mcp-Name"] = /^[!-~]+$/.test(name) ? name : `=?base64?${base64(name)}?=`;
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method, params: { ...params, _meta: ENVELOPE } });
  return (await json(await send("mcp", { method: "POST", headers, body, signal }))).result;
}

// The reply's details, with its `text` and `failed`. If the server asks, `answer(agreed)` gives what to send.
export async function callTool(request, signal = undefined) {
  const result = await mcp(
    "tools/call",
    { name: request.name, arguments: request.arguments, ...request.answer },
    signal,
  );
  const details = result._meta[DETAILS];
  if (result.resultType !== "input_required") {
    const [text, ...notes] = result.content.map((part) => part.text);
    return { ...details, text, notes, failed: result.isError };
  }
  const [key] = Object.keys(result.inputRequests);
  const answer = (agreed) => ({
    requestState: result.requestState,
    inputResponses: { [key]: agreed ? { action: "accept", content: { approve: true } } : { action: "decline" } },
  });
  return { ...details, answer };
}

// For a read whose failure is nothing but an error.
export async function read(request) {
  const reply = await callTool(request);
  if (reply.failed) throw new Error(reply.text);
  return reply;
}

const base64 = (text) => btoa(String.fromCharCode(...new TextEncoder().encode(text)));
