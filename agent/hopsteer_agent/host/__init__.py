"""What the kernel says of this host: its RDMA ports, their counters, their QPs and the jobs behind those."""
