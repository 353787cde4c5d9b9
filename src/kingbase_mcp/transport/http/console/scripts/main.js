// Signing in, the header, and watching the server.

import { forgetCatalog } from "./catalog.js";
import { NeedsToken, Rejected, json, send } from "./client.js";
import { byId, element, fill, problem, routeTo, toast } from "./dom.js";
import { language, switchLanguage, t } from "./language.js";
import { showPage } from "./router.js";
import { busyRunners, forgetRunners, withdrawQuestions } from "./runner.js";
import { chooseDatabase, forgetResults, hasSeveralDatabases, refreshSession, session } from "./session.js";
import { showOffers, showTables } from "./sidebar.js";

const WATCH_SECONDS = 5;
// The server gives its databases 3 seconds to answer.
const PATIENCE_SECONDS = 5;

const isWorking = () => !byId("workspace").hidden;

function showHeader() {
  const { caller, policy, databases, database, version } = session;
  const modes = {
    readonly: t("Read only"),
    readwrite: t("Insert and update"),
    full: t("Change and delete"),
    admin: t("Admin"),
  };
  const { mode } = databases[database];
  const names = { anonymous: t("No sign-in"), token: t("Shared token") };
  byId("version").textContent = version;
  fill(
    byId("database"),
    Object.keys(databases).map((name) => element("option", { selected: name === database }, name)),
  );
  byId("database").disabled = !hasSeveralDatabases();
  fill(
    byId("identity"),
    element("strong", {}, Object.hasOwn(names, caller) ? names[caller] : caller),
    element(`span.badge.${mode === "readonly" ? "" : "is-warning"}`, { title: mode }, modes[mode]),
    policy && element("span.badge", {}, t("Policy: {policy}", { policy })),
  );
}

function showStatus(status) {
  const labels = {
    ready: t("Ready"),
    degraded: t("A database is down"),
    unavailable: t("Database unavailable"),
    stopping: t("Server stopping"),
    unreachable: t("Server unreachable"),
  };
  Object.assign(byId("status"), { className: status, textContent: labels[status] });
}

function showPart(shown) {
  for (const id of ["sign-in", "workspace", "trouble"]) byId(id).hidden = id !== shown;
  for (const id of ["database", "identity", "browse"]) byId(id).hidden = shown !== "workspace";
  byId("sign-out").hidden = shown === "sign-in" || !sessionStorage.getItem("token");
}

function showSignIn(reason) {
  sessionStorage.removeItem("token");
  withdrawQuestions();
  showPart("sign-in");
  byId("sign-in-problem").textContent = reason;
  byId("token").focus();
}

function showWorkspace() {
  showPart("workspace");
  showHeader();
  showOffers();
  forgetCatalog();
  showPage();
}

function showCalls() {
  const busy = busyRunners();
  byId("calls").hidden = !busy.length;
  if (busy.length)
    Object.assign(byId("calls"), { href: busy[0].route, textContent: t("{n} running", { n: busy.length }) });
}

// Loads the workspace if it is not there yet, and again when the server offers something else.
async function watch() {
  const signal = AbortSignal.timeout(PATIENCE_SECONDS * 1000),
    { caller } = session;
  send("ready", { signal })
    .then(json)
    .then(
      ({ status }) => showStatus(status),
      () => showStatus("unreachable"),
    );
  if (!byId("sign-in").hidden) return;
  try {
    const hasChanged = await refreshSession(signal);
    if (hasChanged) caller === session.caller ? withdrawQuestions() : forgetRunners();
    if (hasChanged && isWorking()) toast(t("The server's configuration has changed."));
    if (hasChanged || !isWorking()) showWorkspace();
  } catch (error) {
    if (error instanceof NeedsToken || isWorking()) return;
    const advice = !(error instanceof Rejected) && element("p", {}, t("The console will keep trying."));
    fill(byId("trouble"), problem(error.message), advice);
    showPart("trouble");
  }
}

function signIn(typed) {
  const token = typed.trim().replace(/^Bearer +/i, ""),
    [odd] = token.match(/[^ -~]/u) ?? [];
  if (odd) return showSignIn(t("A token cannot hold the character {odd}. Copy it again, as plain text.", { odd }));
  sessionStorage.setItem("token", token);
  showPart(null);
  watch();
}

// The server prints a link that ends in #token=..., which must not stay in the address bar.
function signInByLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) {
    history.replaceState(null, "", location.pathname + location.search);
    signIn(token);
  }
  return Boolean(token);
}

function setBrowsing(isBrowsing) {
  byId("browse").ariaExpanded = document.body.classList.toggle("browsing", isBrowsing);
}

function labelPage() {
  document.documentElement.lang = language === "zh" ? "zh-CN" : "en";
  for (const each of document.querySelectorAll("[data-text]")) each.textContent = t(each.dataset.text);
  byId("search").placeholder = byId("search").ariaLabel = t("Search tables");
  byId("database").ariaLabel = t("Database");
  byId("language").textContent = language === "zh" ? "English" : "中文";
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  signIn(byId("token").value);
  byId("token").value = "";
};
byId("sign-out").onclick = () => {
  sessionStorage.removeItem("token");
  forgetResults();
  location.reload();
};
byId("database").onchange = () => {
  chooseDatabase(byId("database").value);
  withdrawQuestions();
  if (location.hash.startsWith("#table/")) history.pushState(null, "", routeTo("sql"));
  showHeader();
  showTables();
  showPage();
};
byId("language").onclick = switchLanguage;
byId("browse").onclick = () => setBrowsing();
byId("sidebar").addEventListener("click", (event) => event.target.closest("a") && setBrowsing(false));

addEventListener("hashchange", () => {
  if (signInByLink() || !isWorking()) return;
  showPage();
  setBrowsing(false);
  byId("page").focus({ preventScroll: true });
  scrollTo(0, 0);
});
addEventListener("unauthorized", (event) => showSignIn(event.detail.message));
addEventListener("unreachable", () => showStatus("unreachable"));
addEventListener("catalog", showTables);
addEventListener("calls", showCalls);
addEventListener("beforeunload", (event) => busyRunners().length && event.preventDefault());
addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  if (!isWorking() || !session.tools.has("kb_import"))
    return toast(t("Importing needs FILES_DIR on the server, and a mode that may write."));
  history.pushState(null, "", routeTo("import"));
  showPage();
  Object.assign(byId("file"), { files: event.dataTransfer.files }).onchange();
});
document.addEventListener("visibilitychange", () => document.hidden || watch());
setInterval(() => document.hidden || watch(), WATCH_SECONDS * 1000);

labelPage();
if (!signInByLink()) watch();
