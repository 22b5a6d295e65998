"""Censuses as the controller reads them off the wire."""

from hopsteer_controller.history._census import LinkNumbers
from hopsteer_controller.history.listing import checked_census
from hopsteer_proto.mapping import to_message
from hopsteer_proto.v1 import controller_pb2 as pb


def listing_of(census, numbers=None):
    numbers = LinkNumbers(1000) if numbers is None else numbers
    return checked_census(to_message(census, pb.Census), lambda _: True, numbers)[0]
