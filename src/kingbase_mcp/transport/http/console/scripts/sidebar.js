// The schema browser, and the lists of tools and resources.

import { tableNames } from "./catalog.js";
import { mcp } from "./client.js";
import { awaited, byId, element, fill, routeTo } from "./dom.js";
import { t } from "./language.js";
import { session } from "./session.js";

const MOST_LISTED = 300;

const link = (href, label, ...rest) => element("a", { href, title: label }, element("span", {}, label), rest);
const group = (title, items, open, count = items.length) =>
  count > 0 && element("details", { open }, element("summary", {}, title, element("small", {}, `${count}`)), items);

export function markCurrentLinks(route) {
  for (const each of document.querySelectorAll("nav a")) each.ariaCurrent = each.hash === route ? "page" : null;
}

export function showTables() {
  const search = byId("search"),
    list = element("div");
  search.hidden = !session.tools.has("kb_list_schemas");
  fill(
    byId("tables"),
    !search.hidden &&
      awaited(async () => {
        const tables = await tableNames();
        search.oninput = () => {
          fill(list, schemaGroups(tables, search.value.toLowerCase().split(/\s+/).filter(Boolean)));
          markCurrentLinks(location.hash);
        };
        search.onkeydown = (event) => {
          if (event.key === "Enter") list.querySelector("a")?.click();
        };
        search.oninput();
        return list;
      }),
  );
}

function schemaGroups(tables, words) {
  const schemas = new Map();
  for (const table of [...tables].sort((a, b) => b.is_home - a.is_home)) {
    if (!words.every((word) => `${table.schema}.${table.name}`.toLowerCase().includes(word))) continue;
    if (!schemas.has(table.schema)) schemas.set(table.schema, []);
    schemas.get(table.schema).push(table.name);
  }
  const more = (count) => count > 0 && element("p", {}, t("{n} more. Search to find them.", { n: count }));
  const groups = [...schemas].slice(0, MOST_LISTED).map(([schema, names], at) => {
    const links = names.slice(0, MOST_LISTED).map((name) => link(routeTo("table", schema, name), name));
    return group(schema, [links, more(names.length - MOST_LISTED)], at === 0 || words.length > 0, names.length);
  });
  return groups.length ? [groups, more(schemas.size - MOST_LISTED)] : element("p", {}, t("No tables found."));
}

export function showOffers() {
  const tools = [...session.tools.values()];
  const toolLink = ({ name, writes }) =>
    link(routeTo("tools", name), name, writes && element("small.writes", {}, t("writes")));
  const resources = async () => {
    const [listed, templates] = await Promise.all([mcp("resources/list"), mcp("resources/templates/list")]);
    const all = [...listed.resources, ...templates.resourceTemplates];
    return group(
      t("Resources"),
      all.map((each) => link(routeTo("resources", each.uri ?? each.uriTemplate), each.name)),
    );
  };
  fill(byId("declared"), group(t("Your tools"), tools.filter((tool) => tool.declared).map(toolLink), true));
  fill(
    byId("offers"),
    group(t("Built-in tools"), tools.filter((tool) => !tool.declared).map(toolLink)),
    awaited(resources),
  );
}
