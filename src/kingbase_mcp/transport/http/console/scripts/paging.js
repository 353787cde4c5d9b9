// Other pages and orders of a result, and the whole of a cut cell, as further calls.

import { read } from "./client.js";
import { t } from "./language.js";
import { requestFor } from "./session.js";
import { asSubquery } from "./sql.js";

// SQLite wants a LIMIT with OFFSET. Under a small one, PostgreSQL would order ties differently on each page.
const NO_LIMIT = 10 ** 15;
const PAGED_TOOLS = ["kb_table_data", "kb_list_tables"];

const subqueryOf = ({ name, arguments: given }) => name === "kb_query" && asSubquery(given.sql);

export const pagesItself = (name) => PAGED_TOOLS.includes(name);
export const canPage = (request) => pagesItself(request.name) || Boolean(subqueryOf(request));
export const canSort = (request) => request.name === "kb_table_data" || Boolean(subqueryOf(request));

// A view is {starts, sort}: the offset of each page up to this one, and {column, descending} if it is sorted.
export const FIRST_VIEW = { starts: [0], sort: null };

export function viewed(request, { starts, sort }) {
  const offset = starts.at(-1),
    order = sort && `${sort.column + 1}${sort.descending ? " DESC" : ""}`;
  if (!offset && !order) return request;
  const sorted = () => `SELECT * FROM ${subqueryOf(request)} AS paged ${order ? `ORDER BY ${order} ` : ""}`;
  const changed = pagesItself(request.name)
    ? { offset, ...(order && { order_by: order }) }
    : { sql: `${sorted()}LIMIT ${NO_LIMIT} OFFSET ${offset}` };
  return { ...request, arguments: { ...request.arguments, ...changed } };
}

// The arguments with which kb_query gives these rows, or null.
export function queryOf(request, reply) {
  if (reply.statement) return { sql: reply.statement, schema: request.arguments.schema };
  const { sql, params, schema } = request.arguments;
  return subqueryOf(request) ? { sql, params, schema } : null;
}

export const withoutPage = (sql) => sql.replace(/LIMIT \d+ OFFSET \d+$/, "");

// A reply has a limit, so a long value comes in pieces.
export async function wholeCell(request, reply, row, column) {
  const query = queryOf(request, reply),
    { columns, rows } = reply.result,
    { start, bytes } = rows[row][column];
  if (!query) throw new Error(t("This tool gives only the start of the value."));
  const names = columns.map((_, at) => `c${at}`);
  const select = async (expression) => {
    const sql = `WITH paged (${names}) AS ${asSubquery(query.sql)} SELECT ${expression} FROM paged LIMIT 1 OFFSET ${row}`;
    const { result } = await read(requestFor("kb_query", { ...query, sql }, request.database));
    return result.rows[0]?.[0] ?? "";
  };
  const isBlob = reply.result.types[column]?.name === "BLOB"; // SQLite's, which is shown as X'00'.
  const text = isBlob ? `quote(c${column})` : `CAST(c${column} AS text)`;
  let piece = await select(`c${column}`),
    whole = piece.start ?? piece;
  while (piece.start) {
    piece = await select(`substr(${text}, ${[...whole].length + 1})`);
    whole += piece.start ?? piece;
  }
  const size = isBlob ? (whole.length - "X''".length) / 2 : new TextEncoder().encode(whole).length;
  if (size !== bytes || !whole.startsWith(start)) throw new Error(t("The rows have changed. Run the query again."));
  return whole;
}
