"""Findings as JSON, the same from every command."""

from hopsteer_proto.records import Finding


def to_json(finding: Finding) -> dict[str, object]:
    return vars(finding) | {
        "links": [link.to_json() for link in finding.links],
        "queue_pairs": [qp._asdict() for qp in finding.queue_pairs],
    }
