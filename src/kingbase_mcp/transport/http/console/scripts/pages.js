// The other pages. Each gives its content, from the parts of its address.

import { describe, exactName } from "./catalog.js";
import { json, mcp, read, send } from "./client.js";
import { awaited, button, copy, element, fill, notice, problem, routeTo, tabs } from "./dom.js";
import { sqlBlock } from "./editor.js";
import { uploadFile } from "./files.js";
import { callForm, field, setField, toolForm } from "./forms.js";
import { grid } from "./grid.js";
import { language, t } from "./language.js";
import { textView } from "./replies.js";
import { recentWrites, runnerFor } from "./runner.js";
import { requestFor, session } from "./session.js";

const PAGE_ROWS = 100;

const heading = (title, name) => element("h2", {}, title, " ", name && element("code", {}, name));

export function tablePage(schema, name) {
  const table = { schema, name },
    given = { table: exactName(table) },
    key = `table/${session.database}/${given.table}`;
  const rows = () => {
    const filter = ({ where = "" }) =>
      element(
        "div.actions",
        {},
        element("input.grow", {
          name: "where",
          value: where,
          ariaLabel: "WHERE",
          placeholder: t("Filter, such as id > 10"),
          spellcheck: false,
        }),
        element("button.run", {}, t("Apply")),
      );
    const [form, output] = callForm(key, filter, (values) =>
      requestFor("kb_table_data", { ...given, ...values, limit: PAGE_ROWS }),
    );
    if (!runnerFor(key).call) form.dispatchEvent(new Event("submit"));
    return [form, output];
  };
  const columns = async () => {
    const { columns, comment, text } = await describe(table);
    const cells = ({ name, type, not_null, default: value, mask, comment }) => {
      const remarks = [mask && t("Masked: {mask}", { mask }), comment].filter(Boolean).join(". ");
      return [name, type, not_null ? "NOT NULL" : "", value ?? "", remarks];
    };
    const names = [t("Name"), t("Type"), t("Required"), t("Default"), t("Comment")];
    return [
      comment && element("p", {}, comment),
      element("div.listing", {}, grid({ columns: names, rows: columns.map(cells) })),
      element("details", {}, element("summary", {}, t("Keys, indexes and the rest")), element("pre", {}, text)),
    ];
  };
  const ddl = async () => {
    const { text } = await read(requestFor("kb_describe_table", { ...given, format: "ddl" }));
    return [
      element(
        "div",
        {},
        button("", t("Copy"), () => copy(text)),
      ),
      sqlBlock(text),
    ];
  };
  const panels = {
    ...(session.tools.has("kb_table_data") && { [t("Rows")]: rows }),
    [t("Columns")]: () => awaited(columns),
    DDL: () => awaited(ddl),
  };
  return [heading(name, schema), tabs(panels)];
}

// With an id, it previews that write's undo.
export function writesPage(id, database) {
  const runner = runnerFor(`writes/${session.database}`),
    list = element("div");
  const undo = (id, database) => runner.run(requestFor("kb_undo", { id }, database));
  const entry = ({ id, time, by, rows, statement, state }) => {
    const when = new Date(time.replace(" ", "T")).toLocaleString(language, { hour12: false });
    const about = [when, by, t("{n} row(s)", { n: +rows }), id].filter(Boolean).join(" · ");
    const badge = state && element("span.badge", {}, state === "undone" ? t("Undone") : t("The outcome is unknown."));
    return element(
      "div.write.actions",
      {},
      element("div.grow", {}, element("small", {}, about), sqlBlock(statement)),
      badge,
      state !== "undone" && button("undo", t("Undo"), () => undo(id)),
    );
  };
  const load = () =>
    fill(
      list,
      awaited(async () => {
        const writes = await recentWrites(session.database);
        return writes.length ? writes.map(entry) : element("p", {}, t("There are no writes that can be undone."));
      }),
    );
  const reload = () => (list.isConnected ? load() : removeEventListener("written", reload));
  addEventListener("written", reload);
  load();
  if (id) {
    history.replaceState(null, "", routeTo("writes"));
    undo(id, database);
  }
  return [heading(t("Recent writes")), runner.output, list];
}

export function diagnosisPage() {
  const tool = session.tools.get("kb_diagnose");
  const labels = {
    health: t("Health"),
    slow_queries: t("Slow queries"),
    activity: t("Activity"),
    indexes: t("Indexes"),
    privileges: t("Privileges"),
  };
  const panel = (check) => () => {
    const content = ({ sql }) => [
      check === "indexes" && field("sql", { title: t("The query to find indexes for") }, false, sql),
      element("div.actions", {}, element("button.run", {}, t("Check now"))),
    ];
    const key = `diagnosis/${session.database}/${check}`;
    const [form, output] = callForm(key, content, (values) => requestFor(tool.name, { check, ...values }));
    if (check !== "indexes" && runnerFor(key).isEmpty) form.dispatchEvent(new Event("submit"));
    return [form, output];
  };
  const checks = tool.inputSchema.properties.check.enum;
  return [
    heading(t("Diagnosis")),
    tabs(Object.fromEntries(checks.map((check) => [labels[check] ?? check, panel(check)]))),
  ];
}

export function importPage() {
  const wording = {
    file: { title: t("File") },
    table: { title: t("Into the table"), description: "" },
    schema: { title: t("Schema"), description: "" },
    key: { title: t("Key columns"), description: t("to update rows that exist") },
    sheet: { title: t("Sheet"), description: "" },
    options: { title: t("Options"), description: t("if an error suggests some") },
  };
  const [form, output] = toolForm(session.tools.get("kb_import"), wording),
    progress = element("div");
  const onchange = async () => {
    const [file] = chooser.files;
    if (!file) return;
    // Until the new file is whole, no preview of an older one may be confirmed.
    setField(form, "file", "");
    fill(progress, notice("", t("Uploading {name}…", { name: file.name })));
    try {
      const { name } = await uploadFile(file);
      setField(form, "file", name);
      setField(
        form,
        "table",
        name
          .replace(/\.\w+$/, "")
          .replace(/[^\p{L}\p{N}]+/gu, "_")
          .toLowerCase(),
      );
      fill(progress, notice("success", t("{name} is uploaded. Name its table, and preview the import.", { name })));
      form.querySelector("[name=table]").focus();
    } catch (error) {
      fill(progress, problem(error.message));
    }
    chooser.value = "";
  };
  const chooser = element("input.offscreen", { type: "file", id: "file", onchange });
  return [
    heading(t("Import")),
    element("label.drop", {}, t("Drop a file here, or click to choose one."), chooser),
    progress,
    form,
    output,
  ];
}

export function toolPage(name) {
  const tool = session.tools.get(name);
  if (!tool) return notice("warning", t("The server does not offer {name} to you.", { name }));
  const tied =
    tool.declared && tool.database && element("p", {}, t("Database: {database}", { database: tool.database }));
  return [heading(tool.title, name), element("p.prose", {}, tool.description), tied, toolForm(tool)];
}

// `uri` may be a template, whose variables become fields.
export function resourcePage(uri) {
  const VARIABLE = /\{\W?(\w+)\*?\}/g,
    output = element("div.output");
  const open = (values) =>
    fill(
      output,
      awaited(async () => {
        const filled = uri.replace(VARIABLE, (_, name) => encodeURIComponent(values.get(name)));
        const [{ text }] = (await mcp("resources/read", { uri: filled })).contents;
        return [
          element(
            "div",
            {},
            button("", t("Copy"), () => copy(text)),
          ),
          textView(text),
        ];
      }),
    );
  const fields = [...uri.matchAll(VARIABLE)].map(([, name]) => field(name, {}, true));
  const onsubmit = (event) => (event.preventDefault(), open(new FormData(event.target)));
  if (!fields.length) open();
  const form = element(
    "form.stack",
    { onsubmit },
    element("div.fields", {}, fields),
    element("div", {}, element("button.run.primary", {}, t("Open"))),
  );
  return [heading(t("Resource"), uri), fields.length > 0 && form, output];
}

export function connectPage() {
  const load = async () => {
    const clients = await json(await send(`clients?${new URLSearchParams({ url: new URL("mcp", location.href) })}`));
    const configuration = element("pre.value", { id: "configuration" }),
      advice = element("p");
    const onchange = () => {
      configuration.textContent = JSON.stringify(clients[choice.value].configuration, null, 2);
      advice.textContent = t(
        "Merge this into {place}, and put in your token if the server needs one.",
        clients[choice.value],
      );
    };
    const options = Object.keys(clients).map((name) => element("option", { selected: name === "claude-code" }, name));
    const choice = element("select", { id: "client", ariaLabel: t("Client"), onchange }, options);
    onchange();
    return [
      element(
        "div.actions",
        {},
        choice,
        button("copy", t("Copy"), () => copy(configuration.textContent)),
      ),
      configuration,
      advice,
    ];
  };
  return [heading(t("Connect a client")), awaited(load)];
}
