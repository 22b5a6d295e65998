// The panel of one incident, open or past.

import { h } from "./dom.js";
import { feed } from "./feeds.js";
import { arrows, capital, clock, count, number, share, span } from "./format.js";
import { askToIsolate } from "./isolate.js";
import { mark } from "./marks.js";
import { awaiting, facts, linksTo, linkTo, section } from "./parts.js";
import { hrefTo } from "./place.js";
import { causeOf, healthOfIncident, isFault, isInDoubt, placesOf } from "./words.js";

const MOST_NAMED = 16;

function details(incident, { nowNs, mayAct }) {
  const { finding, ending, ended_ns, jobs, drops } = incident;
  const places = placesOf(incident);
  // Of a past incident, `why` is asked about that time.
  const then = ending ? { at: new Date(finding.first_ns / 1e6).toISOString() } : {};
  const hit = ({ job, queue_pairs }) =>
    h(
      "p",
      { key: job },
      linkTo("job", job, then),
      ` ${queue_pairs ? count(queue_pairs, "QP") : "on its path"}`,
    );
  const drop = ({ queue_pair: qp, lost, loss_ratio }) =>
    h(
      "tr",
      h("td", `${qp.src} → ${qp.dst} QP ${qp.dest_qp}`),
      h("td", number(lost)),
      h("td", share(loss_ratio)),
    );
  const isSure = !ending && isFault(incident) && places.length === 1;
  return [
    h(
      "p.answer",
      { class: ending ? "unknown" : healthOfIncident(incident) },
      mark(healthOfIncident(incident)),
      h("span", arrows(finding.description)),
    ),
    isSure &&
      h(
        "div.buttons.pad",
        h("a.button", { href: hrefTo("link", places[0]) }, "History and why"),
        mayAct &&
          h(
            "button",
            { "data-action": "isolate", onclick: () => askToIsolate({ kind: "link", subject: places[0] }) },
            "Isolate the link…",
          ),
      ),
    section(
      "Evidence",
      facts({
        [isInDoubt(incident) ? "One of" : "Link"]: places
          .slice(0, MOST_NAMED)
          .map((name) => h("p", linkTo("link", name, then))),
        Began: clock(finding.first_ns),
        State: `${ending ? `${ending} at ${clock(ended_ns)}, after` : "open for"} ${span((ended_ns ?? nowNs) - finding.first_ns)}`,
        "Part of": incident.superseded_by && linkTo("incident", String(incident.superseded_by)),
        Lost:
          finding.lost > 0 &&
          count(finding.lost, "packet") + (finding.loss_ratio ? `, ${share(finding.loss_ratio)}` : ""),
        "Switch says": finding.drop_reasons?.join("; ") || null,
        Confidence:
          finding.confidence !== null && (finding.confidence > 0.99 ? "over 99%" : share(finding.confidence)),
        "Only cable": finding.cut_off_nic && `of NIC ${finding.cut_off_nic}, so no path avoids it`,
        Jobs: jobs.length ? jobs.slice(0, MOST_NAMED).map(hit) : "none known",
        Hosts: linksTo("host", incident.hosts.slice(0, MOST_NAMED), incident.host_count),
        "Queues on": linksTo(
          "link",
          incident.queued_links.slice(0, MOST_NAMED).map(({ name }) => name),
        ),
      }),
    ),
    drops.length > 0 &&
      section(
        "Drops",
        h(
          "table",
          h("tr", h("th", "QP"), h("th", "Lost"), h("th", "Rate")),
          drops.slice(0, MOST_NAMED).map(drop),
        ),
      ),
  ];
}

export function incidentPanel({ subject: id }, world) {
  const incident = feed(`incident ${id}`, `incidents/${Number(id)}`);
  return {
    kind: "incident",
    title: incident.data ? capital(causeOf(incident.data.finding)) : id,
    content: awaiting(incident, (data) => details(data, world)),
  };
}
