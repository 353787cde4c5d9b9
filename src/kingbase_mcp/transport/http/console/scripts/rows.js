// A result with its toolbar: what it holds, paging, sorting, a chart, copying and downloading.

import { read } from "./client.js";
import { button, copy, download, element, fill, notice, toast } from "./dom.js";
import { downloadFile } from "./files.js";
import { grid, isCut, isNumeric, sortedPositions, startOf } from "./grid.js";
import { t } from "./language.js";
import { FIRST_VIEW, canPage, canSort, queryOf, viewed, wholeCell, withoutPage } from "./paging.js";
import { requestFor, session } from "./session.js";
import { showResult } from "./viewer.js";

const FORMULA = /^([\t\r]|\s*[=+\-@＝＋－＠])/,
  NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;

// `go(view)` loads another page or order.
export function rowsView(request, reply, view = FIRST_VIEW, go = null) {
  const { result } = reply,
    offset = view.starts.at(-1),
    count = result.rows.length;
  const isPartial = result.more || offset > 0,
    body = element("div");
  const sortsOnServer = go && canSort(request) && (isPartial || view.sort);
  let sort = view.sort,
    order = [...result.rows.keys()];
  const whole = (row, column) => wholeCell(viewed(request, view), reply, order[row], column);
  const shown = () => ({ ...result, rows: order.map((at) => result.rows[at]) });

  function onsort(column) {
    sort = { column, descending: sort?.column === column && !sort.descending };
    if (sortsOnServer) return go({ starts: [0], sort });
    order = sortedPositions(result, sort);
    const left = body.firstChild.scrollLeft;
    draw();
    body.firstChild.scrollLeft = left;
    body.querySelector("[aria-sort] button").focus();
  }

  function draw() {
    // To sort one page of many would put the wrong rows first.
    if (!chart.value)
      return fill(body, grid(shown(), { sort, whole, onsort: (sortsOnServer || !isPartial) && onsort }));
    const rows = shown().rows.map((row) => row.map(startOf)),
      types = result.types.map((type) => type.kind);
    showResult(body, { columns: result.columns, types, rows, is_cut: false, kind: chart.value });
  }

  async function asText(separator) {
    const lines = [result.columns];
    for (const [row, cells] of shown().rows.entries()) {
      lines.push([]);
      for (const [column, cell] of cells.entries()) lines.at(-1).push(isCut(cell) ? await whole(row, column) : cell);
    }
    return lines.map((cells) => `${cells.map((cell) => field(cell, separator)).join(separator)}\r\n`).join("");
  }

  async function exportAll() {
    const query = queryOf(viewed(request, { ...view, starts: [0] }), reply),
      file = `result-${Date.now()}.csv`;
    const sql = reply.statement ? withoutPage(query.sql) : query.sql;
    await read(requestFor("kb_export", { ...query, sql, file }, request.database));
    await downloadFile(file);
  }

  const kinds = {
    "": t("Table"),
    bar: t("Bar chart"),
    line: t("Line chart"),
    pie: t("Pie chart"),
    scatter: t("Scatter plot"),
  };
  const options = Object.entries(kinds).map(([value, label]) => element("option", { value }, label));
  const chart = element("select.view", { ariaLabel: t("View"), onchange: draw }, options);
  const turn = (name, label, starts, disabled) =>
    Object.assign(
      button(name, label, () => go({ sort, starts })),
      { disabled },
    );
  const toolbar = element(
    "div.actions.toolbar",
    {},
    element(`strong.count.${result.more ? "partial" : ""}`, {}, extent(result, offset)),
    go &&
      isPartial &&
      canPage(request) && [
        turn("previous", t("Previous"), view.starts.slice(0, -1), !offset),
        turn("next", t("Next"), [...view.starts, offset + count], !result.more || !count),
      ],
    element("span.grow"),
    count > 0 && result.columns.length > 1 && result.types?.some(isNumeric) && chart,
    action("copy", t("Copy"), async () => copy(await asText("\t"))),
    action("download", isPartial ? t("Download page") : t("Download"), async () =>
      download("result.csv", new Blob(["\ufeff", await asText(",")], { type: "text/csv" })),
    ),
    isPartial &&
      session.tools.has("kb_export") &&
      queryOf(request, reply) &&
      action("export", t("Download all"), exportAll),
  );
  draw();
  return element(
    "div.stack",
    {},
    toolbar,
    result.notices.map((line) => notice("", line)),
    body,
  );
}

function extent({ rows, more }, offset) {
  const range = { first: offset + 1, last: offset + rows.length };
  if (more) return t("Rows {first}–{last}; more follow", range);
  return offset && rows.length ? t("Rows {first}–{last} of {last}", range) : t("{n} row(s)", { n: rows.length });
}

function action(name, label, work) {
  const made = button(name, label, async () => {
    if (made.ariaBusy) return;
    made.ariaBusy = true;
    await work().catch((error) => toast(error.message));
    made.ariaBusy = null;
  });
  return made;
}

// As in an export: NULL is an empty field, and text that a spreadsheet would run as a formula gets an apostrophe.
function field(cell, separator) {
  if (cell === null) return "";
  const text = FORMULA.test(cell) && !NUMBER.test(cell) ? `'${cell}` : cell;
  return !text || text.includes(separator) || /["\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}
