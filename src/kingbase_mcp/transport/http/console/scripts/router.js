// Shows the page that the address names.

import { byId, element, fill, routeTo } from "./dom.js";
import { t } from "./language.js";
import { connectPage, diagnosisPage, importPage, resourcePage, tablePage, toolPage, writesPage } from "./pages.js";
import { session } from "./session.js";
import { markCurrentLinks } from "./sidebar.js";
import { sqlPage } from "./sql-page.js";

// A page is offered only with the tool that it `needs`. Those with a label are in the menu.
const PAGES = new Map(
  Object.entries({
    sql: { make: sqlPage, label: "SQL", needs: "kb_query" },
    writes: { make: writesPage, label: t("Recent writes"), needs: "kb_undo" },
    diagnosis: { make: diagnosisPage, label: t("Diagnosis"), needs: "kb_diagnose" },
    import: { make: importPage, label: t("Import"), needs: "kb_import" },
    connect: { make: connectPage, label: t("Connect a client") },
    table: { make: tablePage, needs: "kb_describe_table" },
    tools: { make: toolPage },
    resources: { make: resourcePage },
  }),
);

const isOffered = (page) => page && (!page.needs || session.tools.has(page.needs));

export function showPage() {
  const menu = [...PAGES].filter(([, page]) => page.label && isOffered(page));
  let [name, ...parts] = addressParts();
  if (!isOffered(PAGES.get(name)) || (!PAGES.get(name).label && parts.length < PAGES.get(name).make.length)) {
    [name, parts] = [menu[0][0], []];
    history.replaceState(null, "", routeTo(name));
  }
  fill(
    byId("menu"),
    menu.map(([each, { label }]) => element("a", { href: routeTo(each) }, label)),
  );
  fill(byId("page"), PAGES.get(name).make(...parts));
  markCurrentLinks(location.hash);
}

function addressParts() {
  try {
    return location.hash.slice(1).split("/").map(decodeURIComponent);
  } catch {
    return [];
  }
}
