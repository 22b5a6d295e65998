// The dialogs that isolate and release. Nothing is isolated before its cost has been shown.

import { addressOf, call } from "./api.js";
import { closeDialog, openDialog } from "./dialogs.js";
import { h } from "./dom.js";
import { feed, refreshAll } from "./feeds.js";
import { arrows, clock, count, listed, number, rate, share } from "./format.js";
import { change } from "./frame.js";
import { notify } from "./notices.js";
import { facts } from "./parts.js";

const MAX_REASON_LENGTH = 1000;
const EXPIRIES_S = {
  "When released": "",
  "After 1 hour": 3600,
  "After 8 hours": 28_800,
  "After 7 days": 604_800,
};

export function askToIsolate({ kind, subject }) {
  const form = {
    cable: kind === "link" && subject.includes("<->"),
    force: false,
    isBusy: false,
    problem: null,
  };
  const target = () => (kind === "host" ? { node: subject } : { subject, cable: form.cable });
  const isolate = async ({ reason, expiry }) => {
    const expires_in_s = Number(expiry.value) || undefined;
    const done = await call("POST", addressOf("isolations"), {
      ...target(),
      reason: reason.value,
      expires_in_s,
      force: form.force,
    });
    return `Isolated ${arrows(done.subject)}.`;
  };
  openDialog(`Isolate ${arrows(subject)}`, () => {
    const preview = feed("preview", "isolation-preview", target());
    const pastCap = preview.data?.past_cap;
    const isReady = preview.isCurrent && !preview.error && (form.force || !pastCap);
    return h(
      "form",
      { onsubmit: submitting(form, isolate) },
      h(
        "section.preview",
        { "aria-label": "What it would cost" },
        preview.error
          ? h("p.problem", preview.error.message)
          : preview.data
            ? impact(preview.data)
            : "Working out the cost…",
      ),
      reasonField({ required: true }),
      h(
        "label.field",
        "Ends",
        h(
          "select",
          { name: "expiry" },
          Object.entries(EXPIRIES_S).map(([text, value]) => h("option", { value }, text)),
        ),
      ),
      kind === "link" && !subject.includes("<->") && checkbox(form, "cable", "Both directions of the cable"),
      pastCap &&
        h(
          "div.warning",
          h("p", `This passes a cap: ${pastCap}.`),
          checkbox(form, "force", "Force it past the cap"),
        ),
      ending(form, "Isolate", isReady),
    );
  });
}

export function askToRelease(isolation) {
  const form = { cable: false, isBusy: false, problem: null };
  const release = async ({ reason }) => {
    // A browser takes a name of dots for a step up the path, even encoded. The controller ignores the space.
    const route = `isolations/${encodeURIComponent(isolation.subject.replace(/^\.\.?$/, " $&"))}`;
    const done = await call("DELETE", addressOf(route, { reason: reason.value, cable: form.cable }));
    const left = done.remaining.map(({ subject }) => arrows(subject));
    if (!done.isolations.length) return `${arrows(done.subject)} was no longer isolated.`;
    return `Released ${arrows(done.subject)}.${left.length ? ` Still isolated: ${listed(left)}.` : ""}`;
  };
  openDialog(`Release ${arrows(isolation.subject)}`, () =>
    h(
      "form",
      { onsubmit: submitting(form, release) },
      h(
        "section.preview",
        facts({
          Isolated: `${clock(isolation.since_ns)} by ${isolation.actor}`,
          Because: h("span.verbatim", isolation.reason),
        }),
      ),
      reasonField({ required: false }),
      !isolation.node && isolation.from && checkbox(form, "cable", "Both directions of the cable"),
      ending(form, "Release", true),
    ),
  );
}

function impact({ impact: cost, isolations: [first], is_changed }) {
  const way = (loss) => `${loss.is_upward ? "out of" : "into"} ${loss.switch}`;
  return facts({
    Already: !is_changed && "isolated",
    Jobs: listed(cost.jobs, 12) || "none that an agent reports",
    Capacity: cost.capacity_bps === null ? "unknown without a topology" : rate(cost.capacity_bps),
    Uplinks: cost.uplinks.map((loss) =>
      h("p", `${share(loss.lost_share)} of the capacity ${way(loss)}; ${share(loss.left_share)} is left`),
    ),
    "NICs lost": listed(cost.nics, 12),
    "Cut off": !first?.node && cost.capacity_bps !== null && (listed(cost.hosts, 12) || "no host"),
    "Hosts out":
      cost.hosts.length > 0 &&
      `${number(cost.hosts_out)}${cost.host_count ? ` of ${number(cost.host_count)}` : ""} in all; the cap is ${number(cost.host_cap)}`,
    Caution:
      cost.untied_links > 0 &&
      `Agents cannot keep off ${count(cost.untied_links, "link")} that telemetry has yet to identify.`,
  });
}

function reasonField({ required }) {
  const onkeydown = (event) =>
    event.key === "Enter" && (event.ctrlKey || event.metaKey) ? event.target.form.requestSubmit() : true;
  return h(
    "label.field",
    `Reason, for the audit log${required ? "" : " (optional)"}`,
    h("textarea", {
      name: "reason",
      rows: 2,
      maxlength: MAX_REASON_LENGTH,
      autofocus: true,
      required,
      onkeydown,
    }),
  );
}

function checkbox(form, name, text) {
  const onchange = (event) => change(form, { [name]: event.target.checked });
  return h("label.check", h("input", { type: "checkbox", checked: form[name], onchange }), text);
}

function ending(form, verb, isReady) {
  return [
    form.problem && h("p.problem", { role: "alert" }, form.problem),
    h(
      "div.buttons",
      h("button", { type: "button", onclick: closeDialog }, "Cancel"),
      h("button.primary", { name: "confirm", disabled: !isReady }, verb),
    ),
  ];
}

/** A refusal stays in the dialog, with what was typed. */
function submitting(form, act) {
  return async (event) => {
    event.preventDefault();
    const { elements } = event.target;
    if (form.isBusy || elements.confirm.disabled) return;
    change(form, { isBusy: true, problem: null });
    try {
      notify(await act(elements));
      closeDialog();
    } catch (error) {
      change(form, { isBusy: false, problem: error.message });
    }
    refreshAll();
  };
}
