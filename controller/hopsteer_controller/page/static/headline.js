// The strip that answers "is the fabric well, and how much of it can be seen?"

import { h } from "./dom.js";
import { count, number, rate, share, sum, UNKNOWN } from "./format.js";
import { mark, tallyBar } from "./marks.js";
import { hrefToIncident } from "./parts.js";
import { causeOf, healthOfIncident, isFault, placeText, tallyText } from "./words.js";

// As for `why`: with less, the network cannot be cleared.
const ENOUGH_COVERAGE = 0.9;
// These limit steering or trust, and not sight.
const NOT_BLIND = ["planner_down", "shared_token", "unsteerable"];
const HIDE_HOSTS = ["no_telemetry", "no_agent", "agent_gone", "agent_stale", "agent_awaited"];

const isSymptom = ({ kind }) => kind.startsWith("nic_");
const blindSpots = (status) =>
  status.concerns.filter((concern) => !NOT_BLIND.includes(concern.kind) && !isSymptom(concern));

function coverageOf(status) {
  const busy = status.queue_pairs - status.queue_pairs_idle;
  return { busy, seen: busy > 0 ? Math.min(1, status.queue_pairs_seen / busy) : null };
}

/** Never "no trouble" for a fabric that cannot be seen. */
export function verdictOf(status) {
  const open = Object.entries(status.open_incidents);
  const faults = sum(open.map(([cause, total]) => (isFault({ finding: { cause } }) ? total : 0)));
  const [worst] = [...status.worst_incidents].sort((a, b) => isFault(b) - isFault(a));
  if (worst) {
    const title = faults ? `${count(faults, "fault")} open` : "Congestion";
    const text = `${causeOf(worst.finding)} on ${placeText(worst)}`;
    return { state: healthOfIncident(worst), title, text, href: hrefToIncident(worst) };
  }
  const troubled = ["failed", "degraded", "congested"].filter((health) => status.links[health]);
  if (troubled.length)
    return { state: troubled[0], title: "Links in trouble", text: tallyText(status.links, troubled) };
  const symptom = status.concerns.find(isSymptom);
  if (symptom) return { state: "congested", title: "NICs in trouble", text: symptom.text };
  const unseen = (title, text) => ({ state: "unknown", title, text });
  if (!status.agents.fresh) return unseen("Nothing can be seen", "no agent is reporting");
  if (!status.links_seen) return unseen("No telemetry", "none has crossed a link in 10 s");
  const { seen } = coverageOf(status);
  const gap = status.concerns.find(({ kind }) => HIDE_HOSTS.includes(kind));
  if (seen !== null && seen < ENOUGH_COVERAGE)
    return unseen("Partly blind", `no trouble in the ${share(seen)} that is seen`);
  if (gap) return unseen("Partly blind", `no trouble seen, but ${gap.text}`);
  return {
    state: "healthy",
    title: "No trouble seen",
    text: `on the ${count(status.links_seen, "link")} with telemetry`,
  };
}

function tile(label, value, detail, isAlarming = false) {
  return h(
    "div.tile",
    { key: label, class: isAlarming && "alarming" },
    h("dt", label),
    h("dd.value", value),
    h("dd.detail", { title: detail }, detail),
  );
}

function steeringTile({ rules, modes }, gauges) {
  const freezes = rules.filter(({ kind }) => kind === "freeze");
  const isAll = freezes.some(({ host, job }) => host === "*" && job === "*");
  const names = Object.keys(modes);
  const mode =
    names.length > 1 ? "Mixed" : { active: "Active", canary: "Canary", shadow: "Shadow" }[names[0]];
  const moves =
    gauges &&
    `${count(gauges.moves.cured + gauges.moves.uncured, "move")}, ${number(gauges.moves.cured)} cured`;
  const value = isAll ? "Frozen" : freezes.length ? "Part frozen" : (mode ?? UNKNOWN);
  return tile("Steering", value, names.length > 1 ? tallyText(modes) : moves, freezes.length > 0);
}

function tiles(status, gauges) {
  const { busy, seen } = coverageOf(status);
  const { fresh, stale, gone } = status.agents;
  const spots = blindSpots(status);
  const troubled = tallyText(status.links, ["failed", "degraded", "congested"]);
  return [
    tile(
      "Links",
      [number(sum(Object.values(status.links))), tallyBar(status.links)],
      troubled || tallyText(status.links, ["healthy", "unknown"]) || "none known",
    ),
    tile("Traffic", rate(gauges?.load.traffic_bps), count(status.jobs, "job")),
    tile(
      "Coverage",
      share(seen),
      busy ? `${number(status.queue_pairs_seen)} of ${count(busy, "busy QP")}` : "no busy QP",
      seen !== null && seen < ENOUGH_COVERAGE,
    ),
    tile(
      "Agents",
      number(fresh),
      tallyText({ stale, gone }) || (fresh ? "all reporting" : "none has connected"),
      stale + gone > 0,
    ),
    tile(
      "Blind spots",
      fresh || spots.length ? number(spots.length) : UNKNOWN,
      spots[0]?.text ?? (fresh ? "none known" : "nothing is seen"),
      spots.length > 0,
    ),
    steeringTile(status, gauges),
  ];
}

export function headlineView({ status, gauges, verdict }) {
  return h(
    "section.headline",
    { "aria-label": "Headline" },
    h(
      verdict.href ? "a.verdict" : "div.verdict",
      { class: verdict.state, href: verdict.href },
      mark(verdict.state),
      h("strong", verdict.title),
      h("span", { title: verdict.text }, verdict.text),
    ),
    h("dl.tiles", status && tiles(status, gauges)),
  );
}
