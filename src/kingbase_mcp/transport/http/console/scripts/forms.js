// A form for a tool's arguments, which keeps what is typed into it.

import { element } from "./dom.js";
import { editor } from "./editor.js";
import { t } from "./language.js";
import { pagesItself } from "./paging.js";
import { runnerFor } from "./runner.js";
import { choosesDatabase, keep, recall, requestFor } from "./session.js";

// Gives [form, output]. `content(draft)` makes the fields, and `request(values)` what to run, or nothing.
export function callForm(key, content, request) {
  const runner = runnerFor(key);
  // Everything goes as typed: the server converts it, and no long number loses a digit on the way.
  const values = () =>
    Object.fromEntries(
      [...form.elements].filter(({ name, value }) => name && value).map(({ name, value }) => [name, value]),
    );
  const form = element("form.stack", {}, content(recall(`draft:${key}`) ?? {}));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    runner.run(request(values()));
  });
  form.addEventListener("input", () => {
    runner.withdraw();
    keep(`draft:${key}`, values());
  });
  form.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.querySelector(".run").click();
  });
  return [form, runner.output];
}

export const runLabel = (tool) => (tool?.previews ? t("Preview") : t("Run"));

export function setField(form, name, value) {
  const field = form.querySelector(`[name=${name}]`);
  field.value = value;
  field.dispatchEvent(new Event("input", { bubbles: true }));
}

// `wording` may give a field another title and description than its schema has.
export function toolForm(tool, wording = {}) {
  // The console answers the server's question, chooses the database in its header, and pages with buttons.
  const isHandled = { confirmed: tool.previews, database: choosesDatabase(tool), offset: pagesItself(tool.name) };
  const { properties = {}, required = [] } = tool.inputSchema;
  const shown = Object.entries(properties).filter(([name]) => isHandled[name] !== true);
  const fieldOf = (draft, [name, schema]) =>
    field(name, { ...schema, ...wording[name] }, required.includes(name), draft[name]);
  const content = (draft) => [
    element(
      "div.fields",
      {},
      shown.map((each) => fieldOf(draft, each)),
    ),
    element("div.actions", {}, element("button.run.primary", {}, runLabel(tool))),
  ];
  return callForm(`tools/${tool.name}`, content, (values) => requestFor(tool.name, values));
}

export function field(name, schema, required, typed) {
  const label = element(
    "span",
    {},
    (schema.title ?? name) + (required ? " *" : ""),
    element("small", {}, schema.description),
  );
  return element(
    "label",
    {},
    label,
    control(schema, { name, required, value: typeof typed === "string" ? typed : "" }),
  );
}

function control(schema, { value, ...properties }) {
  const choices = schema.enum ?? (schema.type === "boolean" && [true, false]);
  if (choices) {
    const option = (choice) => element("option", { value: choice, selected: `${choice}` === value }, `${choice}`);
    return element("select", properties, ["", ...choices].map(option));
  }
  if (properties.name === "sql") return editor({ ...properties, value });
  const placeholder = { array: '["first", "second"]', object: "{}" }[schema.type] ?? "";
  return element("input", { ...properties, value, placeholder, spellcheck: false, autocomplete: "off" });
}
