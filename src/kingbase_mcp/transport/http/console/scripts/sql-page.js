// The SQL editor's page, and the history of what was run there.

import { button, dialog, element } from "./dom.js";
import { editor, sqlBlock } from "./editor.js";
import { callForm, runLabel, setField } from "./forms.js";
import { t, timeOf } from "./language.js";
import { keep, recall, requestFor, session } from "./session.js";
import { toolsFor } from "./sql.js";

const MOST_REMEMBERED = 100,
  LONGEST_REMEMBERED = 20_000,
  LONGEST_LISTED = 400;

const toolFor = (sql) => toolsFor(sql).find((name) => session.tools.has(name)) ?? "kb_query";

export function sqlPage() {
  const run = element("button.run.primary");
  const placeholder = t("Type SQL. A write is always previewed first.");
  const content = ({ sql = "" }) => [
    editor({ name: "sql", value: sql, required: true, placeholder }),
    element(
      "div.actions",
      {},
      run,
      element("small.grow.keys", {}, t("Ctrl+Enter runs, and Ctrl+Space completes.")),
      button("history", t("History"), () => showHistory(form)),
    ),
  ];
  const [form, output] = callForm("sql", content, ({ sql }) => {
    remember(sql);
    return requestFor(toolFor(sql), { sql });
  });
  const relabel = () => (run.textContent = runLabel(session.tools.get(toolFor(form.elements.sql.value))));
  form.addEventListener("input", relabel);
  relabel();
  return [form, output];
}

function remember(sql) {
  if (sql.length > LONGEST_REMEMBERED) return;
  const others = (recall("history") ?? []).filter((entry) => entry.sql !== sql);
  keep("history", [{ sql, database: session.database, time: Date.now() }, ...others].slice(0, MOST_REMEMBERED));
}

function showHistory(form) {
  const entry = ({ sql, database, time }) => {
    const shown = sqlBlock(sql.length > LONGEST_LISTED ? `${sql.slice(0, LONGEST_LISTED)}…` : sql);
    return button("entry", [element("small", {}, `${database} · ${timeOf(time)}`), shown], () => {
      shownDialog.close();
      if (form.elements.sql.value.trim()) remember(form.elements.sql.value);
      setField(form, "sql", sql);
      form.elements.sql.focus();
    });
  };
  const shownDialog = dialog(
    t("History"),
    recall("history")?.map(entry) ?? element("p", {}, t("Nothing has been run yet.")),
  );
}
