// A diagnosis as findings, the worst first.

import { button, copy, element, notice } from "./dom.js";
import { sqlBlock } from "./editor.js";
import { grid } from "./grid.js";
import { t } from "./language.js";

export function findingsView({ facts, findings, left_out, waits, unseen, statements }) {
  const topics = new Map(),
    list = (items) =>
      element(
        "ul",
        {},
        items.map((item) => element("li", {}, item)),
      );
  for (const finding of findings) {
    const key = `${finding.severity} ${finding.topic}`;
    topics.set(key, [...(topics.get(key) ?? []), finding]);
  }
  const isClear = !statements.rows.length && findings.every(({ severity }) => severity === "notice");
  return [
    isClear &&
      notice("success", unseen.length ? t("Nothing is wrong, as far as was checked.") : t("Nothing is wrong.")),
    facts.length > 0 && element("p", {}, facts.join(" · ")),
    [...topics.values()].map(topicView),
    left_out > 0 && element("p", {}, t("{n} more finding(s) will show once these are gone.", { n: left_out })),
    waits.length > 0 && [
      element("h3", {}, t("Who blocks whom")),
      element("pre", {}, waits.map(([depth, line]) => "  ".repeat(depth) + line).join("\n")),
    ],
    statements.rows.length > 0 && grid(statements),
    unseen.length > 0 && [element("h3", {}, t("Not checked")), list(unseen)],
  ];
}

function topicView(findings) {
  const [{ severity, topic }] = findings;
  const label = { critical: t("Critical"), warning: t("Warning"), notice: t("Notice") }[severity];
  const item = ({ evidence, fix }) =>
    element(
      "li",
      {},
      evidence,
      fix &&
        element(
          "div.fix",
          {},
          sqlBlock(fix),
          button("", t("Copy"), () => copy(fix)),
        ),
    );
  return element(
    "details.finding",
    { open: severity !== "notice" || findings.length < 4 },
    element(
      "summary",
      {},
      element(`span.badge.is-${severity}`, {}, label),
      " ",
      topic,
      " ",
      element("small", {}, `${findings.length}`),
    ),
    element("ul", {}, findings.map(item)),
  );
}
