"""What a reader should know before trusting an analysis, and the flag that would help."""

from hopsteer_controller.capture_analysis import CaptureReport
from hopsteer_runtime.units import count_of
from hopsteer_telemetry import DecoderOptions

_ADVICE = {
    "cut_short": "ended before the RoCEv2 header; capture with a longer snap length",
    "unknown_link_type": "had a link type other than Ethernet, Linux cooked or raw IP",
    "unsupported_ifa_option": "had IFA's checksum or fragment header, whose layout is not published",
    "too_many_queue_pairs": "belonged to QPs past the limit; raise --max-queue-pairs",
    "ifa_unknown_namespace": "had IFA records of a name space other than 1, so their hops were not read",
    "ifa_tail_cut": "lost their IFA tail stamps to the snap length; capture whole frames",
    "path_incomplete": "ran out of room for hop records, so their paths are incomplete",
    "too_many_paths": "took paths past the limit, so their hops were not read",
}
_EXPORT_ADVICE = {
    "export_cut_short": (
        "export",
        "lost records to the snap length or to fragmentation; capture whole frames",
    ),
    "clip_too_short": ("report", "ended before the packet's RoCEv2 header; have the switch send 128 bytes"),
    "unknown_ipfix_set": ("IPFIX set", "held neither IFA nor drop reports"),
    "unmapped_port": ("port number", "had no entry in the device's map, and stayed as sent"),
}


def warnings_for(report: CaptureReport, options: DecoderOptions) -> list[str]:
    counts = report.skipped | report.notes
    warnings = [
        f"{count_of(counts[name], 'frame')} {advice}" for name, advice in _ADVICE.items() if name in counts
    ]
    for name, (noun, advice) in _EXPORT_ADVICE.items():
        warnings += [f"{count_of(counts[name], noun)} {advice}"] if name in counts else []
    if lost_exports := sum(exporter.lost for exporter in report.exporters):
        warnings.append(
            f"{count_of(lost_exports, 'export')} went missing on the way here, which is not counted as loss"
        )
    # Not from the number of frames, since one export tells of many packets.
    roce_packets = sum(totals.counts["packets"] for totals in report.queue_pairs)
    roce_packets += sum(count for reason, count in report.skipped.items() if reason != "not_roce")
    if 2 * counts.get("looks_like_hpcc", 0) > roce_packets:
        warnings.append("most RoCEv2 packets look as if an HPCC header precedes the BTH; if so, pass --hpcc")
    lost = sum(totals.lost or 0 for totals in report.queue_pairs)
    if not options.sampled and lost > (0 if "ifa_clone" in counts else 3 * roce_packets):
        sign = (
            "these are IFA clones, which switches sample"
            if "ifa_clone" in counts
            else "most PSNs are missing"
        )
        warnings.append(
            f"{sign}; if the capture is sampled, pass --sampled so that gaps do not count as loss"
        )
    return warnings
