// English or Chinese. The English text is the key of its translation.

import { CHINESE } from "./chinese.js";

export const language = localStorage.getItem("language") ?? (navigator.language.startsWith("zh") ? "zh" : "en");

// Fills each {name} from `values`. In English, "{n} row(s)" agrees with `n`.
export function t(text, values = {}) {
  const translated = (language === "zh" && CHINESE[text]) || text.replaceAll("(s)", values.n === 1 ? "" : "s");
  return translated.replace(/\{(\w+)\}/g, (_, name) => values[name].toLocaleString(language));
}

export const timeOf = (moment) => new Date(moment).toLocaleTimeString(language, { hour12: false });

export function switchLanguage() {
  localStorage.setItem("language", language === "zh" ? "en" : "zh");
  location.reload();
}
