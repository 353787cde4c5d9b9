// What a write would do, with its warnings beside Confirm, and what it did.

import { button, element, notice, routeTo } from "./dom.js";
import { sqlBlock } from "./editor.js";
import { grid } from "./grid.js";
import { t } from "./language.js";

const isWarning = (note) => note.startsWith("WARNING");

// A tool that has no preview is asked about with no `effects`.
export function questionView(request, question, { confirm, cancel }) {
  const { effects, statements = [], params, schema, summary, undoes } = question,
    { database, name } = request;
  const alarms = effects ? warnings(question) : [t("This tool has no preview. It acts as soon as you confirm.")];
  let title = database ? t("Run this on {database}?", { database }) : t("Run {name}?", { name });
  if (undoes) title = t("Undo the write {id} on {database}?", { id: undoes, database });
  const decision = element(
    `div.decision.${alarms.length ? "alarming" : ""}`,
    {},
    element(
      "div.grow",
      {},
      alarms.length > 0 &&
        element(
          "ul.warnings",
          { role: "alert" },
          alarms.map((text) => element("li", {}, text)),
        ),
      effects && element("p", {}, basis(effects), " ", undoing(effects)),
    ),
    element(
      "div.actions",
      {},
      button(`confirm.${alarms.length ? "danger" : "primary"}`, t("Confirm"), confirm),
      button("cancel", t("Cancel"), cancel),
    ),
  );
  const onkeydown = (event) => {
    if (event.key === "Escape") cancel();
  };
  return element(
    "div.stack.question",
    { onkeydown },
    element("h3", {}, title),
    statements.length > 0 && sqlBlock(statements.map(({ sql }) => sql).join(";\n")),
    summary && element("pre.value", {}, summary.join("\n")),
    schema && element("p", {}, t("Schema: {schema}", { schema })),
    params && element("pre", {}, t("Parameters: {params}", { params })),
    effects && [
      changes(effects),
      effects.notes.filter((note) => !isWarning(note)).map((note) => element("p", {}, note)),
    ],
    effects?.samples.map(sampleView),
    decision,
  );
}

export function committedView({ database }, { effects, undo_id }) {
  const rows = effects?.changes.length && t("{n} row(s) affected.", { n: effects.rows });
  return [
    notice(
      "success.actions",
      element("span.grow", {}, element("strong", {}, t("Committed.")), " ", rows || effects?.tags.join(", ")),
      undo_id && element("a.undo", { href: routeTo("writes", undo_id, database) }, t("Undo")),
    ),
    effects && [changes(effects), effects.notes.map((note) => element("p", {}, note))],
    effects?.rows > 0 && effects.no_undo && element("p", {}, undoing(effects)),
  ];
}

function warnings({ effects, statements = [], limit }) {
  const found = [];
  if (statements.some(({ verb }) => /^(DROP|TRUNCATE)/.test(verb)))
    found.push(t("This drops or empties what it names."));
  for (const { table, every_row, destroyed, unasked } of effects.changes) {
    if (destroyed) found.push(t("This destroys data in {n} row(s) of {table}.", { n: destroyed, table }));
    else if (every_row) found.push(t("This changes EVERY ROW of {table}.", { table }));
    if (unasked) found.push(t("A cascade or trigger also deletes {n} row(s) of {table}.", { n: unasked, table }));
  }
  if (effects.rows > limit)
    found.push(t("This is over the limit of {n} row(s). Confirming lifts the limit.", { n: limit }));
  if (effects.uncounted) found.push(t("Its rows cannot be counted, because {reason}.", { reason: effects.uncounted }));
  if (effects.no_undo && effects.rows) found.push(t("This cannot be undone."));
  return [...found, ...effects.notes.filter(isWarning)];
}

const basis = ({ basis, rows: n }) =>
  ({
    measured: t("A trial run, rolled back, affected {n} row(s).", { n }),
    listed: t("It would insert {n} row(s).", { n }),
    counted: t("A count found {n} row(s) that it would affect.", { n }),
    estimated: t("The planner estimates {n} row(s).", { n }),
    none: t("It has not been tried."),
  })[basis];

function undoing({ no_undo, undo_leaves }) {
  if (no_undo) return t("There is no undo, because {reason}.", { reason: no_undo });
  return undo_leaves.length
    ? t("It can be undone, except for {rest}.", { rest: undo_leaves.join("; ") })
    : t("It can be undone.");
}

function changes(effects) {
  const counts = (change) =>
    [
      change.inserted && t("{n} inserted", { n: change.inserted }),
      change.updated && t("{n} updated", { n: change.updated }),
      change.deleted && t("{n} deleted", { n: change.deleted }),
      change.merged && t("{n} inserted or changed", { n: change.merged }),
      change.destroyed && t("{n} destroyed", { n: change.destroyed }),
    ]
      .filter(Boolean)
      .join(", ") || t("{n} row(s)", { n: 0 });
  const item = (change) => element("li", {}, element("code", {}, change.table), " ", counts(change));
  return effects.changes.length > 0 && element("ul.changes", {}, effects.changes.map(item));
}

function sampleView({ table, columns, rows, changed }) {
  const labels = { before: t("before"), after: t("after"), deleted: t("deleted"), inserted: t("inserted") };
  // The first column is usually the key. Those that change follow it, so that they are in sight.
  const rank = (column) => (column < 2 ? 0 : changed.flat().includes(column) ? 1 : 2);
  const order = [...columns.keys()].sort((a, b) => rank(a) - rank(b));
  const arranged = (label, cells) => order.map((column) => (column ? cells[column] : label));
  const classOf = (row, column) => {
    if (!column) return "label";
    const isChanged = changed[row].includes(order[column]);
    return { deleted: "old", inserted: "new", before: isChanged ? "old" : "", after: isChanged ? "new" : "" }[
      rows[row][0]
    ];
  };
  const sample = { columns: arranged("", columns), rows: rows.map((row) => arranged(labels[row[0]], row)) };
  return [element("p", {}, t("Sample of {table}", { table })), grid(sample, { classOf })];
}
