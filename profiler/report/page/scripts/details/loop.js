// One loop: how near it runs to each ceiling, and what it does to each array.

import { breakable, element, figureCell, heading, hint, shareCell, table } from "../elements.js";
import { bytes, count, counted, fixed, percent, significant } from "../figures.js";
import { linked, objectRow, objectWords } from "../links.js";
import { NONE, objectLabelled } from "../model/data.js";
import { limitColour } from "../theme.js";

function arrayRow(array) {
  const object = objectLabelled(array.object);
  const verbs = [array.is_loaded && "loads", array.is_stored && "stores"].filter(Boolean);
  const pattern =
    array.pattern === "strided" && array.stride
      ? `stride ${bytes(Math.abs(array.stride))}`
      : array.pattern;
  const cells = [
    figureCell(array.bytes_per_second ? significant(array.bytes_per_second / 1e9) : "-"),
    element(
      "td.code",
      {},
      object === NONE ? linked(array.object || "(no name)") : objectWords(object),
    ),
    [verbs.join(", "), pattern, array.level].map((words) => element("td.whole", {}, words)),
  ];
  return object === NONE ? element("tr", {}, cells) : objectRow(object, null, cells);
}

function bounds(loop) {
  const body = Object.entries(loop.bounds)
    .sort((one, other) => other[1] - one[1])
    .map(([limit, part]) => {
      const chain = limit === "dependency" &&
        loop.chain?.site && [`: ${loop.chain.kind} at `, linked(loop.chain.site)];
      return element(
        "tr",
        {},
        shareCell(part < 1 ? `${fixed(100 * part, 0)}%` : "≥100%", part, limitColour(limit)),
        element("td", {}, limit, chain),
      );
    });
  return (
    body.length > 0 &&
    table("Ceilings", [heading("runs at"), heading("of the ceiling for", ".wide")], body)
  );
}

export function loopDetail({ item: loop }) {
  const { cells, arrays, otherArrays } = loop;
  const headings = [
    heading("GB/s", ".figure"),
    heading("array", ".wide"),
    ["access", "pattern", "in"].map((words) => heading(words)),
  ];
  return {
    title: ["Loop in ", element("span.code", {}, breakable(loop.function))],
    facts: [
      `${percent(loop.share)} of the time`,
      `limit: ${cells.limit}`,
      loop.trips && `${count(loop.trips)} trips`,
      counted(loop.threads, "thread"),
    ],
    content: [
      loop.why_no_rate && hint(`No rate: ${loop.why_no_rate}`),
      bounds(loop),
      arrays.length > 0 && table("Arrays", headings, arrays.map(arrayRow)),
      otherArrays > 0 && hint(`and ${counted(otherArrays, "more array")}`),
    ],
  };
}
