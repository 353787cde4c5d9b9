// The names of each database's tables and columns, asked for once.

import { read } from "./client.js";
import { requestFor, session } from "./session.js";

const known = new Map();

function once(name, given, pick) {
  const request = requestFor(name, given),
    key = JSON.stringify(request);
  if (!known.has(key)) {
    known.set(key, read(request).then(pick));
    known.get(key).catch(() => known.delete(key));
  }
  return known.get(key);
}

// Tools take a name in double quotes as it is, whatever the dialect.
export const exactName = ({ schema, name }) =>
  [schema, name].map((part) => `"${part.replaceAll('"', '""')}"`).join(".");

export const tableNames = async () =>
  session.tools.has("kb_list_schemas") ? once("kb_list_schemas", {}, (reply) => reply.names) : [];

export const describe = (table) =>
  once("kb_describe_table", { table: exactName(table) }, ({ tables, text }) => ({ columns: [], ...tables[0], text }));

export function forgetCatalog() {
  known.clear();
  dispatchEvent(new Event("catalog"));
}
