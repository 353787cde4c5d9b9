// The names and keywords that could continue the word at the caret.

import { describe, tableNames } from "./catalog.js";
import { KEYWORDS, code, tokens } from "./sql.js";

const MOST_CHOICES = 30,
  MOST_TABLES = 8;
const BEFORE_TABLE = /^(FROM|JOIN|INTO|UPDATE|TABLE|TRUNCATE)$/i;

const plain = (text = "") => text.replace(/^["`]|["`]$/g, "").toLowerCase();

// Gives {start, choices}. A choice's `sql` replaces the text from `start` to the caret.
export async function completions(sql, caret, isAskedFor) {
  const last = tokens(sql.slice(0, caret)).at(-1);
  const isWord = ["name", "keyword"].includes(last?.kind),
    start = isWord ? last.start : caret;
  if (!isWord && last?.text !== "." && !(isAskedFor && !["string", "comment"].includes(last?.kind))) return null;
  const typed = plain(sql.slice(start, caret)),
    before = code(sql.slice(0, start));
  const tables = await tableNames().catch(() => []),
    mentioned = mentionedTables(sql, tables);
  const asChoice = (table) => ({ name: table.name, sql: table.sql, hint: table.schema });
  let choices;
  if (before.at(-1)?.text === ".") {
    const owner = plain(before.at(-2)?.text);
    const inSchema = tables.filter((table) => plain(table.schema) === owner);
    const unqualified = (table) => ({ ...asChoice(table), sql: code(table.sql).at(-1).text });
    choices = mentioned.has(owner) ? await columnsOf([mentioned.get(owner)]) : inSchema.map(unqualified);
  } else if (BEFORE_TABLE.test(before.at(-1)?.text)) {
    choices = tables.map(asChoice);
  } else {
    const keywords = [...KEYWORDS].map((word) => ({ name: word, sql: word, hint: "" }));
    choices = [...(await columnsOf([...new Set(mentioned.values())])), ...keywords, ...tables.map(asChoice)];
  }
  choices = choices.filter(({ name }) => name.toLowerCase().startsWith(typed));
  // A word that is whole needs no list.
  if (!isAskedFor && choices.some((choice) => choice.sql.toLowerCase() === typed)) return null;
  return { start, choices: choices.slice(0, MOST_CHOICES) };
}

// By name and by alias.
function mentionedTables(sql, tables) {
  const parts = code(sql),
    found = new Map(),
    byName = new Map();
  for (const table of tables) {
    byName.set(`${plain(table.schema)}.${plain(table.name)}`, table);
    if (table.is_home) byName.set(plain(table.name), table);
  }
  parts.forEach(({ text }, at) => {
    const table = byName.get(
      parts[at - 1]?.text === "." ? `${plain(parts[at - 2]?.text)}.${plain(text)}` : plain(text),
    );
    if (!table) return;
    const alias = parts[at + (plain(parts[at + 1]?.text) === "as" ? 2 : 1)];
    found.set(plain(text), table);
    if (alias?.kind === "name") found.set(plain(alias.text), table);
  });
  return found;
}

async function columnsOf(tables) {
  const described = await Promise.allSettled(tables.slice(0, MOST_TABLES).map(describe));
  const columns = described.flatMap(({ value }) => value?.columns ?? []);
  return [...new Map(columns.map(({ name, sql, type }) => [name, { name, sql, hint: type }])).values()];
}
