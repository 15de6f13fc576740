"""The wire: veth pairs, NAT and the tc filter."""
