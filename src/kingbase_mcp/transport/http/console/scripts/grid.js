// Rows as a table. A cell is text, null, or {start, bytes} if the server cut it.

import { awaited, button, copy, dialog, element, visible } from "./dom.js";
import { t } from "./language.js";

const LONGEST_SHOWN = 120;
const collator = new Intl.Collator(undefined, { numeric: true });

export const isNumeric = (type) => ["integer", "number"].includes(type?.kind);
export const isCut = (cell) => Boolean(cell?.bytes);
export const startOf = (cell) => cell?.start ?? cell;

// Options: `sort` and `onsort(column)`, `whole(row, column)` for cut cells, and `classOf(row, column)`.
export function grid({ columns, rows, types = [] }, { sort, onsort, whole, classOf } = {}) {
  const alignment = (column) => (isNumeric(types[column]) ? "numeric" : "");
  const head = (name, column) => {
    const ariaSort = sort?.column === column ? (sort.descending ? "descending" : "ascending") : null;
    const label = onsort ? button("", name, () => onsort(column)) : name;
    return element(`th.${alignment(column)}`, { ariaSort, title: types[column]?.name ?? "" }, label);
  };
  const cell = (value, row, column) => {
    const tag = `td.${alignment(column)}.${classOf?.(row, column) ?? ""}`;
    if (value === null) return element(`${tag}.null`, {}, "NULL");
    const text = startOf(value),
      line = text.slice(0, LONGEST_SHOWN).split("\n")[0];
    const open = () => openCell(columns[column], async () => (isCut(value) ? whole(row, column) : value));
    const isLong = isCut(value) || line !== text || line.length > LONGEST_SHOWN / 3;
    if (!isLong) return element(`${tag}.${text ? "" : "empty"}`, { ondblclick: open }, visible(text));
    const shown = [visible(line), (isCut(value) || line !== text) && "…"];
    return element(tag, {}, Object.assign(button("long", shown, open), { title: t("Open the whole value") }));
  };
  const body = rows.map((cells, row) =>
    element(
      "tr",
      {},
      cells.map((value, column) => cell(value, row, column)),
    ),
  );
  const table = element(
    "table",
    {},
    element("thead", {}, element("tr", {}, columns.map(head))),
    element("tbody", {}, body),
  );
  return element("div.rows", { tabIndex: 0 }, table);
}

function openCell(name, load) {
  dialog(
    name,
    awaited(async () => {
      const text = await load(),
        size = element("p.grow", {}, t("{n} character(s)", { n: [...text].length }));
      return [
        element("pre.value", {}, visible(text)),
        element(
          "div.actions",
          {},
          size,
          button("", t("Copy"), () => copy(text)),
        ),
      ];
    }),
  );
}

// The rows' positions in sorted order, with NULL as the largest value.
export function sortedPositions({ rows, types }, { column, descending }) {
  const values = rows.map((row) => startOf(row[column]));
  const areNumbers = isNumeric(types[column]) || values.every((value) => value === null || /^-?[\d.]+$/.test(value));
  const compare = (a, b) => {
    if (a === null || b === null) return (a === null) - (b === null);
    // Numbers that a double cannot tell apart go by their digits.
    return areNumbers ? a - b || (a < b ? -1 : +(a > b)) * (a < 0 ? -1 : 1) : collator.compare(a, b);
  };
  return [...values.keys()].sort((a, b) => compare(values[a], values[b]) * (descending ? -1 : 1));
}
