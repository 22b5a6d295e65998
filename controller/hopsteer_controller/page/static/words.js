// The API's records in words, as the command line has them.

import { arrows, count, number, rate, share, bytes } from "./format.js";

export const CONGESTION = ["collision", "incast", "overload"];
export const FAULTS = ["silent_loss", "slow_link", "link_down", "pfc_storm"];
const DROPS = { acl: "ACL drops", route: "routing drops", corrupt: "corrupt frames" };
const SURE = 0.9;

export const causeText = (cause) => (cause === "pfc_storm" ? "PFC storm" : cause.replaceAll("_", " "));
/** Loss that a switch has reported is not silent, so it goes by the switch's kind of reason. */
export const causeOf = ({ cause, drop_kind }) =>
  cause === "silent_loss" && drop_kind ? (DROPS[drop_kind] ?? "switch drops") : causeText(cause);
export const isFault = ({ finding }) => FAULTS.includes(finding.cause);

/** The health that an incident stands for, so that it has the same mark in a list as on the map. */
export function healthOfIncident(incident) {
  if (!isFault(incident)) return "congested";
  return incident.finding.cause === "link_down" ? "failed" : "degraded";
}

/** The suspects, with the two directions of a dead cable as one. */
export function placesOf({ suspects, finding }) {
  const isCable = (ends) => finding.cause === "link_down" && suspects.includes(`${ends[1]} -> ${ends[0]}`);
  const ends = suspects.map((name) => name.split(" -> "));
  return [...new Set(ends.map((pair) => (isCable(pair) ? pair.sort().join(" <-> ") : pair.join(" -> "))))];
}

/** Whether only one of several places is at fault. Congestion, or a dead switch, is on them all. */
export function isInDoubt(incident) {
  const isOnAll = incident.finding.cause === "link_down" && incident.finding.confidence > SURE;
  return isFault(incident) && !isOnAll && !incident.finding.drop_kind && placesOf(incident).length > 1;
}

export function placeText(incident) {
  const [first = "an unknown link", ...others] = placesOf(incident).map(arrows);
  if (!others.length) return first;
  const rest = others.length === 1 ? others[0] : count(others.length, "other");
  return `${first} ${isInDoubt(incident) ? "or" : "and"} ${rest}`;
}

export function harmText({ finding }) {
  return [
    finding.loss_ratio && `${share(finding.loss_ratio)} of packets`,
    finding.speed_bps && `running at ${rate(finding.speed_bps)}`,
    finding.queue_pair_count && `${count(finding.queue_pair_count, "QP")} hit`,
  ]
    .filter(Boolean)
    .join(", ");
}

/** A name that the controller reads back as this link. */
export function linkName(link) {
  if (link.from && link.to) return `${link.from} -> ${link.to}`;
  if (link.switch_id === null) return link.toward ?? "an unnamed link";
  const way = link.egress_port === null ? `toward ${link.toward}` : `port ${link.egress_port}`;
  return `switch ${link.switch_id} ${way}`;
}

/** Why a QP moved. Only the links of its paths carry names, so the evidence borrows theirs. */
export function evidenceText({ evidence, from_path }) {
  if (!evidence) return "";
  const named = (link) =>
    from_path.find((hop) => ["switch_id", "egress_port", "toward"].every((id) => hop[id] === link[id])) ??
    link;
  const place = evidence.links.map((link) => arrows(linkName(named(link)))).join(" or ");
  const texts = {
    loss: `${share(evidence.loss_ratio)} loss ${place ? `at ${place}` : "by the NIC's counters"}`,
    advice: `told to avoid ${place}`,
    queue: `${bytes(evidence.backlog_bytes)} queued at ${place}`,
    plan: place && `to leave ${place}`,
  };
  return texts[evidence.signal] ?? `${place} was full`;
}

export function moveOutcome(move) {
  if (move.stage === "shadow") return "only logged, in shadow mode";
  return move.stage === "judged" ? move.reason : [move.stage, move.reason].filter(Boolean).join(": ");
}

export function tallyText(tally, names = Object.keys(tally)) {
  return names
    .filter((name) => tally[name])
    .map((name) => `${number(tally[name])} ${causeText(name)}`)
    .join(", ");
}
