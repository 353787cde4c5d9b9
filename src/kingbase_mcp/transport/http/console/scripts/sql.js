// Reads SQL well enough to colour it and to choose a tool. The server's guard alone decides what may run.

const words = (text) => new Set(text.split(/\s+/));

export const KEYWORDS = words(`ADD ALL ALTER ANALYZE AND ANY AS ASC BETWEEN BY CALL CASCADE CASE CAST CHECK COLUMN
  COMMENT CONFLICT CONSTRAINT CREATE CROSS DEFAULT DELETE DESC DISTINCT DO DROP ELSE END EXCEPT EXISTS EXPLAIN FALSE
  FILTER FOREIGN FROM FULL FUNCTION GRANT GROUP HAVING IF ILIKE IN INDEX INNER INSERT INTERSECT INTERVAL INTO IS JOIN
  KEY LATERAL LEFT LIKE LIMIT MERGE NOT NULL NULLS OFFSET ON OR ORDER OUTER OVER PARTITION PRAGMA PRIMARY RECURSIVE
  REFERENCES RENAME REPLACE RETURNING REVOKE RIGHT SCHEMA SELECT SET SHOW TABLE THEN TO TRIGGER TRUE TRUNCATE UNION
  UNIQUE UPDATE USING VACUUM VALUES VIEW WHEN WHERE WINDOW WITH`);
const QUERIES = words("SELECT WITH VALUES TABLE"),
  OTHER_READS = words("SHOW EXPLAIN PRAGMA");
const ROW_WRITES = words("INSERT UPDATE DELETE MERGE REPLACE CALL");

const TOKEN = new RegExp(
  [
    /(?<comment>--.*|\/\*[^]*?(?:\*\/|$))/,
    /(?<string>[Ee]'(?:[^'\\]|\\[^]|'')*'?|'[^']*'?|\$(?<tag>[\p{L}_]\w*|)\$[^]*?(?:\$\k<tag>\$|$))/u,
    /(?<name>"(?:[^"]|"")*"?|`[^`]*`?|[\p{L}_][\p{L}\p{N}_$]*)/u,
    /(?<number>\$?\d[\d.]*(?:[eE][+-]?\d+)?)/,
    /(?<space>\s+)/,
    /(?<symbol>[^])/,
  ]
    .map((part) => part.source)
    .join("|"),
  "gu",
);

// Each is {kind, text, start, end}, and together they are the whole text.
export function tokens(sql) {
  return [...sql.matchAll(TOKEN)].map(({ 0: text, index, groups }) => {
    const kind = Object.keys(groups).find((name) => groups[name]);
    const isKeyword = kind === "name" && KEYWORDS.has(text.toUpperCase());
    return { kind: isKeyword ? "keyword" : kind, text, start: index, end: index + text.length };
  });
}

export const code = (sql) => tokens(sql).filter(({ kind }) => kind !== "space" && kind !== "comment");

// The verb of each statement. A WITH that holds a write counts as that write.
function verbs(sql) {
  const statements = [[]];
  for (const { text } of code(sql)) text === ";" ? statements.push([]) : statements.at(-1).push(text.toUpperCase());
  return statements
    .filter((each) => each.length)
    .map((each) => {
      const verb = each.find((word) => word !== "(");
      const writes = (word, at) => ROW_WRITES.has(word) && "()".includes(each[at - 1]) && each[at + 1] !== "(";
      return (verb === "WITH" && each.find(writes)) || verb;
    });
}

// The tools that could run it, the fittest first.
export function toolsFor(sql) {
  const writes = verbs(sql).filter((verb) => !QUERIES.has(verb) && !OTHER_READS.has(verb));
  if (!writes.length) return ["kb_query"];
  return [...(writes.every((verb) => ROW_WRITES.has(verb)) ? [] : ["kb_execute_ddl"]), "kb_execute", "kb_query"];
}

// In brackets, if it is a query that another can select from.
export function asSubquery(sql) {
  const [verb, ...others] = verbs(sql);
  if (!QUERIES.has(verb) || others.length) return null;
  const parts = code(sql).filter(({ text }) => text !== ";");
  return `(\n${sql.slice(parts[0].start, parts.at(-1).end)}\n)`;
}
