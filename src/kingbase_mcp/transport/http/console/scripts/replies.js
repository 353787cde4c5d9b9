// Chooses how to draw a reply: from its details if it has some, and otherwise from its text.

import { button, copy, element, notice, problem } from "./dom.js";
import { sqlBlock } from "./editor.js";
import { downloadFile } from "./files.js";
import { findingsView } from "./findings.js";
import { grid } from "./grid.js";
import { t } from "./language.js";
import { rowsView } from "./rows.js";
import { requestFor, session } from "./session.js";
import { committedView } from "./writes.js";

const TABLE = /^(\|.*\n(?:\|-)+\|(?:\n\|.*)*)/m;
const CELL = /("(?:[^"\\]|\\.)*"|[^|]*)\|/gs;

// `go(view)` loads another page of it, and `run(request)` makes another call in its place.
export function replyView(request, reply, view, { go, run }) {
  const offer = (label, onclick) => element("div", {}, button("", label, onclick));
  const [sql] = (reply.failed && request.name === "kb_import" && reply.text.match(/^CREATE TABLE [^]*^\);$/m)) || [];
  if (sql && session.tools.has("kb_execute_ddl")) {
    const create = () => run(requestFor("kb_execute_ddl", { sql, schema: request.arguments.schema }, request.database));
    const advice = t("There is no such table yet. Create it, and then preview the import again.");
    return [notice("warning", advice), sqlBlock(sql), offer(t("Create the table"), create)];
  }
  if (reply.failed) return problem(reply.text);
  if (reply.outcome === "preview") return notice("", t("It would change no row, so there is nothing to confirm."));
  if (reply.outcome === "ok") {
    const hasOwnWords = session.tools.get(request.name)?.declared && !reply.text.startsWith("Committed:");
    const returned = (reply.returned ?? []).map((result) => rowsView({}, { result }));
    return [committedView(request, reply), hasOwnWords ? textView(reply.text) : returned];
  }
  if (reply.report) return findingsView(reply.report);
  if (reply.result) return rowsView(request, reply, view, go);
  const { file, format } = request.arguments;
  return [
    request.name === "kb_export"
      ? offer(t("Download"), () => downloadFile(file))
      : offer(t("Copy"), () => copy(reply.text)),
    format === "ddl" ? sqlBlock(reply.text) : textView(reply.text),
  ];
}

// Text, with the tables in it drawn as tables.
export function textView(text) {
  // In a regular expression, these two would end a line.
  const parts = text.replace(/[\u2028\u2029]/g, (found) => `\\u${found.charCodeAt(0).toString(16)}`).split(TABLE);
  return parts.map((part, at) => {
    if (at % 2 === 0) return part.trim() && element("pre", {}, part.replace(/^\n+|\n+$/g, ""));
    const [columns, , ...rows] = part.split("\n").map((line) => [...line.slice(1).matchAll(CELL)].map(cellValue));
    return grid({ columns, rows });
  });
}

function cellValue([, cell]) {
  if (cell === "NULL") return null;
  try {
    return cell.startsWith('"')
      ? JSON.parse(cell.replace(/\\(.)/gs, (escape, next) => (next === "|" ? "|" : escape)))
      : cell;
  } catch {
    return cell; // A declared tool may write a table in its own way.
  }
}
