// Elements. Text only ever becomes text nodes, so markup in it stays text.

import { t } from "./language.js";

const TOAST_SECONDS = 8;
const UNSEEN = /(^ +| +$|[^\P{C}\n]|[^\P{Z} ])/u;

export const byId = (id) => document.getElementById(id);

// `tag` may have classes, as in "div.actions". Children that are false, null or empty are left out.
export function element(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const made = Object.assign(document.createElement(name), properties);
  if (classes.length) made.classList.add(...classes.filter(Boolean));
  return fill(made, ...children);
}

export function fill(parent, ...children) {
  parent.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) parent.append(child);
  return parent;
}

export const button = (classes, label, onclick) => element(`button.${classes}`, { type: "button", onclick }, label);
export const notice = (kind, ...children) => element(`div.notice.${kind}`, {}, children);
export const problem = (text) => notice("error", element("pre", {}, text));
export const routeTo = (...parts) => `#${parts.map(encodeURIComponent).join("/")}`;

// Marks what the eye would miss: spaces at either end, and characters that show nothing or turn the text around.
export function visible(text) {
  const mark = (character) => {
    const code = character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
    const span = element("span.unseen", {}, character);
    span.dataset.mark = { " ": "·", "\t": "→", "\r": "␍" }[character] ?? `U+${code}`;
    return span;
  };
  return text.split(UNSEEN).map((part, at) => (at % 2 ? [...part].map(mark) : part));
}

// `panels` maps each label to a function that makes its content, which is called when it is first chosen.
export function tabs(panels) {
  const body = element("div.panel"),
    made = new Map();
  const choose = (label) => {
    if (!made.has(label)) made.set(label, panels[label]());
    for (const each of buttons) each.ariaPressed = each.textContent === label;
    fill(body, made.get(label));
  };
  const buttons = Object.keys(panels).map((label) => button("tab", label, () => choose(label)));
  choose(Object.keys(panels)[0]);
  return element("div.stack", {}, element("div.tabs", {}, buttons), body);
}

// A placeholder that becomes what `load` gives, or its error.
export function awaited(load) {
  const place = element("div.stack");
  const attempt = () => {
    fill(place, element("p", {}, t("Loading…")));
    load().then(
      (content) => fill(place, content),
      (error) => fill(place, problem(error.message), element("div", {}, button("", t("Try again"), attempt))),
    );
  };
  attempt();
  return place;
}

export function dialog(title, ...content) {
  const close = button("", t("Close"), () => made.close());
  const head = element("div.actions", {}, element("h2.grow", {}, title), close);
  const made = element("dialog", { onclose: () => made.remove() }, element("div.stack", {}, head, content));
  document.body.append(made);
  made.showModal();
  return made;
}

export function toast(...content) {
  const made = element("div.toast", {}, content);
  byId("toasts").append(made);
  setTimeout(() => made.remove(), TOAST_SECONDS * 1000);
}

export function copy(text) {
  // The newer clipboard API is missing on a page that is served over plain HTTP.
  const focused = document.activeElement,
    holder = element("textarea.offscreen", { value: text });
  const exactly = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  (document.querySelector("dialog[open]") ?? document.body).append(holder);
  holder.addEventListener("copy", exactly);
  holder.select();
  const isCopied = document.execCommand("copy");
  holder.remove();
  focused.focus();
  toast(isCopied ? t("Copied.") : t("The browser did not allow copying."));
}

export function download(name, blob) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
