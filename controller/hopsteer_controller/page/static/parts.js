// Small pieces that several views share.

import { h } from "./dom.js";
import { arrows, clock, capital, number, rate, share } from "./format.js";
import { mark } from "./marks.js";
import { hrefTo } from "./place.js";
import { causeOf, harmText, healthOfIncident, placeText } from "./words.js";

const isEmpty = (value) => !value || value.length === 0;

/** Labels and values. A row with no value is left out. */
export function facts(rows) {
  return h(
    "dl.facts",
    Object.entries(rows).map(
      ([label, value]) => !isEmpty(value) && h("div", { key: label }, h("dt", label), h("dd", value)),
    ),
  );
}

export function section(title, content, total = null) {
  if (isEmpty(content)) return null;
  return h(
    "section.part",
    { key: title, "aria-label": title },
    h("h3", title, total !== null && h("span.total", number(total))),
    content,
  );
}

export const linkTo = (kind, subject, changes) =>
  h(
    "a.name",
    { key: subject, href: hrefTo(kind, subject, changes) },
    kind === "link" ? arrows(subject) : subject,
  );

export const linksTo = (kind, subjects, total = subjects.length) =>
  subjects.length > 0 &&
  h(
    "span.names",
    subjects.map((subject) => linkTo(kind, subject)),
    total > subjects.length && `and ${number(total - subjects.length)} more`,
  );

/** The controller's advice puts commands between backticks. */
export const prose = (text) => text.split("`").map((piece, index) => (index % 2 ? h("code", piece) : piece));

/** One line of a list, with a mark, a figure at its end and a second line of detail. */
export function row({ key, href, state, title, figure, detail, isCurrent = false }) {
  return h(
    href ? "a.row" : "div.row",
    { key, href, "aria-current": isCurrent || null },
    mark(state, state),
    h("span.title", title),
    h("span.figure", figure),
    h("span.detail", detail),
  );
}

export const hrefToIncident = ({ finding, suspects }) =>
  hrefTo("incident", finding.id, { reveal: suspects[0] ?? null });

export function incidentRow(incident) {
  const { finding, ending } = incident;
  return h(
    "div",
    { key: finding.id, class: ending && "past" },
    row({
      href: hrefToIncident(incident),
      state: healthOfIncident(incident),
      title: placeText(incident),
      figure: clock(finding.first_ns),
      detail: [capital(causeOf(finding)), harmText(incident), ending].filter(Boolean).join(" · "),
    }),
  );
}

export function linkRow({ subject, health, is_isolated, load }) {
  const state = is_isolated ? "isolated" : health;
  const figures = [
    load.loss_ratio && `${share(load.loss_ratio)} loss`,
    load.traffic_bps !== null && rate(load.traffic_bps),
  ];
  return h(
    "div.brief",
    { key: subject },
    row({
      href: hrefTo("link", subject),
      state,
      title: arrows(subject),
      figure: [figures.find(Boolean), meter(load.utilisation)],
    }),
  );
}

export function meter(filled) {
  return h(
    "span.meter",
    { role: "img", "aria-label": filled === null ? "load unknown" : `${share(filled)} full` },
    filled !== null && h("span", { style: { width: `${100 * Math.min(filled, 1)}%` } }),
  );
}

export function concernItem({ kind, text, examples, advice }) {
  return h(
    "details.concern",
    { key: `${kind} ${advice}` },
    h("summary", mark("unknown"), h("span", capital(text))),
    examples.length > 0 && h("p", "Such as ", examples.join(", ")),
    h("p", prose(advice)),
  );
}

/** Shows a feed's data, or else that it is awaited or was refused. Old data is never passed off as new. */
export function awaiting({ data, error }, view) {
  return [
    error?.status > 0 && h("p.problem", error.message),
    data ? view(data) : !error?.status && h("p.muted.pad", error ? error.message : "Loading…"),
  ];
}
