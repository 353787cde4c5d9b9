// The SQL editor: a transparent textarea over a coloured copy of its text, and a list of completions.

import { completions } from "./completion.js";
import { element, fill, visible } from "./dom.js";
import { tokens } from "./sql.js";

const LONGEST_COLOURED = 50_000;

// With `show`, the text of each token goes through that function.
export function coloured(sql, show = (text) => text) {
  if (sql.length > LONGEST_COLOURED) return show(sql);
  return tokens(sql).map(({ kind, text }) => (kind === "space" ? text : element(`span.${kind}`, {}, show(text))));
}

export const sqlBlock = (sql) => element("pre.sql", {}, coloured(sql.replaceAll("\r\n", "\n"), visible));

export function editor(properties) {
  const input = element("textarea", { spellcheck: false, autocapitalize: "off", ariaLabel: "SQL", ...properties });
  const copy = element("pre.sql", { ariaHidden: true }),
    list = element("ul.choices", { role: "listbox" });
  const root = element("div.editor", {}, element("div.layers", {}, copy, input), list);
  let offer = null,
    chosen = 0,
    turn = 0,
    isEngaged = false;

  // The copy sets the height, and needs something on its last line to count it.
  const paint = () => fill(copy, coloured(input.value), " ");

  function close() {
    [offer, turn] = [null, turn + 1];
    fill(list);
  }

  async function suggest(isAskedFor) {
    close();
    const own = turn;
    const found =
      input.value.length < LONGEST_COLOURED && (await completions(input.value, input.selectionEnd, isAskedFor));
    if (own !== turn || !found?.choices?.length) return;
    [offer, isEngaged] = [found, isAskedFor];
    const item = (choice) => {
      const onpointerdown = (event) => (event.preventDefault(), accept(choice));
      return element("li", { role: "option", onpointerdown }, choice.name, element("small", {}, choice.hint));
    };
    fill(list, offer.choices.map(item));
    place();
    choose(0);
  }

  function place() {
    const marker = element("span", {}, "\u200b");
    fill(copy, input.value.slice(0, offer.start), marker, input.value.slice(offer.start), " ");
    const at = marker.getBoundingClientRect(),
      box = root.getBoundingClientRect();
    list.style.left = `${Math.max(0, Math.min(at.left - box.left - 8, box.width - list.offsetWidth))}px`;
    list.style.top = `${at.bottom - box.top + 4}px`;
    paint();
  }

  function choose(at) {
    chosen = (at + offer.choices.length) % offer.choices.length;
    [...list.children].forEach((item, nth) => (item.ariaSelected = nth === chosen));
    list.scrollTop = list.children[chosen].offsetTop - list.clientHeight / 2;
  }

  function accept(choice) {
    input.setSelectionRange(offer.start, input.selectionEnd);
    document.execCommand("insertText", false, choice.sql); // Unlike setRangeText, this can be undone.
    close();
  }

  input.addEventListener("input", (event) => {
    paint();
    event.inputType === "insertText" && event.data?.length === 1 ? suggest(false) : close();
  });
  input.onblur = input.onclick = close;
  input.onkeydown = (event) => {
    if (event.isComposing) return;
    const isPlain = !(event.ctrlKey || event.metaKey || event.shiftKey);
    const take = () => accept(offer.choices[chosen]);
    const move = (step) => () => ((isEngaged = true), choose(chosen + step));
    // Enter starts a new line, unless the person has turned to the list.
    const keys = { ArrowDown: move(1), ArrowUp: move(-1), Tab: take, Enter: isEngaged && take, Escape: close };
    const action = event.ctrlKey && event.key === " " ? () => suggest(true) : offer && isPlain && keys[event.key];
    if (!action) return close();
    event.preventDefault();
    action();
  };
  paint();
  return root;
}
