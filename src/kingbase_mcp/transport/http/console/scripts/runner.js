// One place where calls run and show their replies. It lives on, and its call with it, while other pages are open.

import { forgetCatalog } from "./catalog.js";
import { Rejected, callTool, read } from "./client.js";
import { button, element, fill, notice, problem, toast } from "./dom.js";
import { t, timeOf } from "./language.js";
import { FIRST_VIEW, viewed } from "./paging.js";
import { replyView } from "./replies.js";
import { keepResult, recallResult, requestFor, session } from "./session.js";
import { committedView, questionView } from "./writes.js";

// A read that is this quick needs no message when it ends out of sight.
const QUICK_MILLISECONDS = 1000;

const runners = new Map();

export const runnerFor = (key) => runners.get(key) ?? runners.set(key, new Runner(key)).get(key);
export const busyRunners = () => [...runners.values()].filter((runner) => runner.call);

export function withdrawQuestions() {
  for (const runner of runners.values()) runner.withdraw();
}

export function forgetRunners() {
  withdrawQuestions();
  runners.clear();
}

class Runner {
  output = element("div.stack.output", { tabIndex: -1 });
  // The call in progress: {abort, isWrite, isPreview, isOutdated}.
  call = null;
  isAsking = false;
  // The page that last started a call.
  route = "";

  constructor(key) {
    this.key = key;
    this.caller = session.caller;
    const kept = recallResult(key);
    if (kept?.reply) this.#showReply(kept);
    else if (kept) this.#findOutcome(kept.request, kept.undoId);
  }

  get isEmpty() {
    return !this.output.firstChild;
  }

  run(request) {
    if (this.call?.isWrite) return toast(t("Wait for the write to finish."));
    const tool = session.tools.get(request.name);
    if (!tool?.writes || tool.previews) return this.#send(request, FIRST_VIEW);
    this.#ask(request, {});
  }

  // Confirm must never stand under anything other than what it would run, so an edit ends a preview at any stage.
  withdraw() {
    if (this.call?.isWrite) this.call.isOutdated = true;
    if (!this.isAsking && !this.call?.isPreview) return;
    this.call?.abort.abort();
    this.#setCall(null);
    this.#show(notice("withdrawn", t("The preview no longer applies. Nothing was changed.")));
  }

  // `agreed` is the question that this call says yes to.
  async #send(request, view, agreed = null) {
    this.call?.abort.abort();
    const isPreview = !agreed && Boolean(session.tools.get(request.name)?.previews);
    const call = { abort: new AbortController(), isWrite: Boolean(agreed), isPreview },
      began = performance.now();
    const focus = this.output.contains(document.activeElement) && document.activeElement.className;
    this.route = location.hash;
    this.#setCall(call);
    const stop = button("stop", t("Stop"), () => call.abort.abort());
    this.#show(element("div.actions.running", { role: "status" }, agreed ? t("Writing…") : t("Running…"), stop));
    if (focus) this.output.focus({ preventScroll: true });
    // If the page is lost, the next one finds out what became of the write.
    this.#keep(agreed && { request, undoId: agreed.undo_id });
    const sent = { ...viewed(request, view), answer: agreed?.answer?.(true) };
    const reply = await callTool(sent, call.abort.signal).catch((error) => ({ error }));
    if (this.call !== call) return;
    // The server asks again if it has lost the preview, but also if the browser sent the answer twice.
    const wasMade = agreed && reply.answer && (await wasCommitted(request, agreed.undo_id));
    this.#setCall(null);
    if (wasMade || (agreed && (reply.outcome === "unknown" || (reply.error && !(reply.error instanceof Rejected))))) {
      await this.#findOutcome(request, agreed.undo_id);
    } else if (reply.error) {
      this.#keep(null);
      const stopped = notice("", t("Stopped."));
      this.#show(call.abort.signal.aborted ? stopped : problem(reply.error.message || t("Sign in, and try again.")));
    } else if (reply.answer) {
      this.#keep(null);
      if (call.isOutdated)
        this.#show(
          notice(
            "warning.repeated",
            t("The server no longer had the preview that you confirmed. Check the data, and preview again."),
          ),
        );
      else this.#ask(request, reply, agreed && whyAskedAgain(agreed));
    } else {
      const done = { request, view, reply, time: Date.now(), milliseconds: Math.round(performance.now() - began) };
      this.#keep(done);
      this.#showReply(done);
      if (reply.outcome === "ok") announceWrite(request);
      if (focus === "next" || focus === "previous") this.output.querySelector(`.${focus}:enabled`)?.focus();
    }
    this.#drawAttention(call.isWrite, performance.now() - began);
  }

  #drawAttention(isWrite, milliseconds) {
    if (this.output.isConnected) {
      if (this.output.getBoundingClientRect().top > innerHeight * 0.7) this.output.scrollIntoView();
    } else if (isWrite || milliseconds > QUICK_MILLISECONDS) {
      const link = element("a", { href: this.route }, t("Show"));
      toast(isWrite ? t("A write has ended.") : t("A call has ended."), " ", link);
    }
  }

  #ask(request, question, remark = null) {
    const confirm = () => this.#send(request, FIRST_VIEW, question);
    const cancel = () => {
      // The answer only puts the refusal into the audit log, so nothing waits for it.
      if (question.answer) callTool({ ...request, answer: question.answer(false) }).catch(() => {});
      this.#show(notice("cancelled", t("Cancelled. Nothing was changed.")));
      this.output.focus({ preventScroll: true });
    };
    this.#show(remark && notice("warning.repeated", remark), questionView(request, question, { confirm, cancel }));
    this.isAsking = true;
    // Not on Confirm, where a second Enter would agree to something unread.
    this.output.focus({ preventScroll: true });
    this.output.scrollIntoView({ block: "nearest" });
  }

  async #findOutcome(request, undoId) {
    const again = undoId && button("", t("Check again"), () => this.#findOutcome(request, undoId));
    const advice = t(
      "The reply was lost, so the write may or may not have been made. Check the data before you run it again.",
    );
    const unknown = notice(
      "warning.unknown.actions",
      element("span.grow", {}, element("strong", {}, t("The outcome is unknown.")), " ", advice),
      again,
    );
    this.#show(unknown);
    if (!(await wasCommitted(request, undoId)) || unknown.parentNode !== this.output) return;
    this.#show(
      committedView(request, { undo_id: undoId }),
      element("p", {}, t("The reply was lost, but the server lists this write as committed.")),
    );
    announceWrite(request);
  }

  #showReply({ request, view, reply, time, milliseconds }) {
    const origin = [request.database, timeOf(time), `${milliseconds} ms`].filter(Boolean).join(" · ");
    const actions = { go: (next) => this.#send(request, next), run: (other) => this.run(other) };
    this.#show(element("p.origin", {}, origin), replyView(request, reply, view, actions));
  }

  #show(...content) {
    this.isAsking = false;
    fill(this.output, content);
  }

  #keep(state) {
    if (this.caller === session.caller) keepResult(this.key, state);
  }

  #setCall(call) {
    this.call = call;
    dispatchEvent(new Event("calls"));
  }
}

function whyAskedAgain({ effects }) {
  const why = t(
    "The server no longer had the preview that you confirmed: it has restarted, or the preview was too old. This is a new one. Check it, and confirm again.",
  );
  // Without an undo, the journal cannot tell that an answer which was sent twice has worked.
  return effects.no_undo
    ? `${why} ${t("If the connection was interrupted, check first that the write was not made.")}`
    : why;
}

// False only means that nothing shows it: the write may still be running, or may have no undo.
async function wasCommitted(request, undoId) {
  if (!undoId || !session.tools.has("kb_undo")) return false;
  const writes = await recentWrites(request.database).catch(() => []);
  return writes.some(({ id, state }) => id === undoId && (!state || state === "undone"));
}

export async function recentWrites(database) {
  const { columns, rows } = (await read(requestFor("kb_undo", {}, database))).result;
  return rows.map((row) => Object.fromEntries(columns.map((name, at) => [name, row[at]])));
}

function announceWrite(request) {
  if (request.name !== "kb_execute" && request.name !== "kb_undo") forgetCatalog();
  dispatchEvent(new Event("written"));
}
