// Gathers incidents, moves and isolations into one kind of event for the timeline, the latest first.

import { feed } from "./feeds.js";
import { arrows, capital, count, SECOND_NS } from "./format.js";
import { hrefToIncident } from "./parts.js";
import { hrefTo } from "./place.js";
import {
  causeOf,
  CONGESTION,
  evidenceText,
  FAULTS,
  healthOfIncident,
  isFault,
  moveOutcome,
  placeText,
  tallyText,
} from "./words.js";

const MOST = 200;
const BURST_NS = SECOND_NS;
const PACE = { everyMs: 3000 };
// The audit log does not say of what kind a subject is.
const LINK_NAME = /->|^switch \d+ |^the link from /;
const ACTS = {
  isolate: "Isolated",
  release: "Released",
  expire: "Isolation expired:",
  would_isolate: "Would isolate",
};

function ofIncident(incident) {
  const { finding, ending, ended_ns } = incident;
  return {
    key: `incident ${finding.id}`,
    lane: isFault(incident) ? "Faults" : "Congestion",
    state: healthOfIncident(incident),
    hasMark: isFault(incident),
    timeNs: finding.first_ns,
    endNs: ended_ns,
    isOpen: !ending,
    isPast: Boolean(ending),
    title: `${capital(causeOf(finding))}, ${ending ?? "open"}`,
    detail: placeText(incident),
    href: hrefToIncident(incident),
  };
}

/** Moves come in bursts, and a job's burst is one event. */
function ofMoves(moves) {
  const [bursts, latest] = [[], new Map()];
  for (const move of [...moves].reverse()) {
    const burst = latest.get(move.job);
    if (burst && move.time_ns - burst[0].time_ns < BURST_NS) burst.push(move);
    else bursts.push(latest.set(move.job, [move]).get(move.job));
  }
  return bursts.map((burst) => {
    const [{ host, job, queue_pair, time_ns, move_id }] = burst;
    const outcomes = {};
    for (const outcome of burst.map(moveOutcome)) outcomes[outcome] = (outcomes[outcome] ?? 0) + 1;
    return {
      key: `move ${host} ${queue_pair.dest_qp} ${move_id ?? time_ns}`,
      lane: "Moves",
      state: "move",
      timeNs: time_ns,
      endNs: burst.at(-1).time_ns,
      title: `${count(burst.length, "move")} ${job === null ? `on ${host}` : `of ${job}`}`,
      detail: [burst.length > 1 ? tallyText(outcomes) : moveOutcome(burst[0]), evidenceText(burst[0])]
        .filter(Boolean)
        .join(" · "),
      href: job === null ? hrefTo("host", host) : hrefTo("job", job),
    };
  });
}

function ofRecord({ time_ns, action, subject, actor, reason }) {
  return {
    key: `audit ${time_ns} ${subject}`,
    lane: "Isolations",
    state: { isolate: "isolated", would_isolate: "unknown" }[action] ?? "healthy",
    hasMark: true,
    timeNs: time_ns,
    title: `${ACTS[action]} ${arrows(subject)}`,
    detail: `by ${actor}${reason && `: ${reason}`}`,
    href: hrefTo(LINK_NAME.test(subject) ? "link" : "host", subject),
  };
}

/** Faults are asked for apart from congestion, which is far more common and would crowd them out. */
function incidentsOf(cause, period) {
  const asked = { cause, since: `${period} ago`, page_size: MOST };
  const { incidents = [], next_page_token } = feed(`incidents ${cause}`, "incidents", asked, PACE).data ?? {};
  // The open ones come first. If they fill the page, any that has ended is missing.
  const last = incidents.at(-1);
  return { incidents, cutNs: next_page_token && (last.ending ? last.finding.first_ns : Infinity) };
}

/** `cutNs` is, for each lane that has more than was fetched, the time before which it is incomplete. */
export function eventsOf({ caller }, period, startNs) {
  const [faults, congestion] = [FAULTS, CONGESTION].map((causes) => incidentsOf(causes, period));
  const moves = feed("moves", "moves", { limit: MOST }, PACE).data?.moves ?? [];
  const mayAudit = caller && caller.role !== "scheduler";
  const records = (mayAudit && feed("audit", "audit", { page_size: MOST }, PACE).data?.records) || [];
  const events = [
    ...[...faults.incidents, ...congestion.incidents].map(ofIncident),
    ...ofMoves(moves),
    ...records.filter(({ action }) => action in ACTS).map(ofRecord),
  ];
  return {
    events: events
      .filter((event) => event.isOpen || (event.endNs ?? event.timeNs) >= startNs)
      .sort((a, b) => b.timeNs - a.timeNs),
    cutNs: {
      Faults: faults.cutNs,
      Congestion: congestion.cutNs,
      Moves: moves.length === MOST && moves.at(-1).time_ns,
      Isolations: records.length === MOST && records.at(-1).time_ns,
    },
  };
}
