"""Ways to put probes on the wire: raw sockets, or datagram QPs on an RDMA NIC."""
