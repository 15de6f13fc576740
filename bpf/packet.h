/* Reads a frame's headers into one shape for IPv4 and IPv6. */
#pragma once

#include <stdbool.h>

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/tcp.h>
#include <linux/udp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define IP_FRAGMENT 0x3fff /* The "more fragments" flag and the offset. */

/* An IPv4 address fills the first word, and the rest is zero. */
struct address {
	__be32 words[4];
};

/* What could not be read is zero. */
struct destination {
	struct address address;
	__be16 port;
	__u8 protocol;
	__u8 version;
};

struct packet {
	struct destination to;
	struct address from;
	__be16 source_port;
	__u32 bytes; /* From the IP header on. */
	__u32 payload_bytes;
	struct tcphdr tcp;
};

static __always_inline bool is_tcp(const struct packet *packet)
{
	return packet->to.protocol == IPPROTO_TCP;
}

static __always_inline __u32 ip_header_bytes(const struct packet *packet)
{
	return packet->to.version == 4 ? sizeof(struct iphdr) : sizeof(struct ipv6hdr);
}

static __always_inline bool read_ipv4(struct __sk_buff *skb, struct packet *packet)
{
	struct iphdr ip;

	if (bpf_skb_load_bytes(skb, ETH_HLEN, &ip, sizeof(ip)) || ip.version != 4)
		return false;
	packet->to.version = 4;
	packet->to.protocol = ip.protocol;
	packet->to.address.words[0] = ip.daddr;
	packet->from.words[0] = ip.saddr;
	/* An option can route the packet on to another address. */
	return ip.ihl * 4 == sizeof(ip) && !(ip.frag_off & bpf_htons(IP_FRAGMENT)) &&
	       bpf_ntohs(ip.tot_len) == packet->bytes;
}

static __always_inline bool read_ipv6(struct __sk_buff *skb, struct packet *packet)
{
	struct ipv6hdr ip;

	if (bpf_skb_load_bytes(skb, ETH_HLEN, &ip, sizeof(ip)) || ip.version != 6)
		return false;
	packet->to.version = 6;
	packet->to.protocol = ip.nexthdr;
	__builtin_memcpy(&packet->to.address, &ip.daddr, sizeof(ip.daddr));
	__builtin_memcpy(&packet->from, &ip.saddr, sizeof(ip.saddr));
	return sizeof(ip) + bpf_ntohs(ip.payload_len) == packet->bytes;
}

static __always_inline bool read_transport(struct __sk_buff *skb, struct packet *packet)
{
	__u32 offset = ETH_HLEN + ip_header_bytes(packet);
	__u32 header_bytes;
	struct udphdr udp;

	/* A TCP header starts with the same two ports. */
	if ((!is_tcp(packet) && packet->to.protocol != IPPROTO_UDP) || bpf_skb_load_bytes(skb, offset, &udp, sizeof(udp)))
		return false;
	header_bytes = sizeof(udp);
	if (is_tcp(packet)) {
		if (bpf_skb_load_bytes(skb, offset, &packet->tcp, sizeof(packet->tcp)))
			return false;
		header_bytes = packet->tcp.doff * 4;
		if (header_bytes < sizeof(packet->tcp) || offset + header_bytes > skb->len)
			return false;
	}
	packet->to.port = udp.dest;
	packet->source_port = udp.source;
	packet->payload_bytes = skb->len - offset - header_bytes;
	return true;
}

/* Whether this is one whole TCP segment or UDP datagram, directly under a plain IP header. */
static __always_inline bool read_packet(struct __sk_buff *skb, struct packet *packet)
{
	struct ethhdr ethernet;

	if (bpf_skb_load_bytes(skb, 0, &ethernet, sizeof(ethernet)))
		return false;
	packet->bytes = skb->len - ETH_HLEN;
	if (skb->vlan_present)
		return false;
	if (ethernet.h_proto == bpf_htons(ETH_P_IP))
		return read_ipv4(skb, packet) && read_transport(skb, packet);
	if (ethernet.h_proto == bpf_htons(ETH_P_IPV6))
		return read_ipv6(skb, packet) && read_transport(skb, packet);
	return false;
}
