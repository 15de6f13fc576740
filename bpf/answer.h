/*
 * Rewrites a refused packet into the answer to it. Both ends of the link have one Ethernet address, so that header
 * stays as it is. A function that returns false may have left anything in the packet, which must then be dropped.
 */
#pragma once

#include "packet.h"

#define HOP_LIMIT 64
#define IP_DONT_FRAGMENT 0x4000

struct unreachable {
	__u8 type;
	__u8 code;
	__sum16 checksum;
	__u32 unused;
	__u8 quoted[sizeof(struct ipv6hdr) + sizeof(struct udphdr)];
};

struct envelope {
	struct address from;
	struct address to;
	__u32 protocol;
	__u32 length; /* Of what follows the IP header. */
};

static __always_inline __wsum sum(void *data, __u32 size, __wsum seed)
{
	return bpf_csum_diff(NULL, 0, data, size, seed);
}

static __always_inline __sum16 fold(__wsum total)
{
	total = (total & 0xffff) + (total >> 16);
	return ~(total + (total >> 16));
}

/* The order of its words does not change a sum, so one layout serves as both versions' pseudo-header. */
static __always_inline __wsum pseudo_header_sum(struct envelope envelope)
{
	envelope.protocol = bpf_htonl(envelope.protocol);
	envelope.length = bpf_htonl(envelope.length);
	return sum(&envelope, sizeof(envelope), 0);
}

static __always_inline bool write_ipv4(struct __sk_buff *skb, const struct envelope *envelope)
{
	struct iphdr ip = {
		.version = 4,
		.ihl = sizeof(ip) / 4,
		.tot_len = bpf_htons(sizeof(ip) + envelope->length),
		.frag_off = bpf_htons(IP_DONT_FRAGMENT),
		.ttl = HOP_LIMIT,
		.protocol = envelope->protocol,
		.saddr = envelope->from.words[0],
		.daddr = envelope->to.words[0],
	};

	ip.check = fold(sum(&ip, sizeof(ip), 0));
	return !bpf_skb_store_bytes(skb, ETH_HLEN, &ip, sizeof(ip), 0);
}

static __always_inline bool write_ipv6(struct __sk_buff *skb, const struct envelope *envelope)
{
	struct ipv6hdr ip = {
		.version = 6,
		.payload_len = bpf_htons(envelope->length),
		.nexthdr = envelope->protocol,
		.hop_limit = HOP_LIMIT,
	};

	__builtin_memcpy(&ip.saddr, &envelope->from, sizeof(ip.saddr));
	__builtin_memcpy(&ip.daddr, &envelope->to, sizeof(ip.daddr));
	return !bpf_skb_store_bytes(skb, ETH_HLEN, &ip, sizeof(ip), 0);
}

static __always_inline bool rewrite(struct __sk_buff *skb, const struct packet *packet,
				    const struct envelope *envelope, void *content, __u32 length)
{
	__u32 offset = ETH_HLEN + ip_header_bytes(packet);

	return !bpf_skb_change_tail(skb, offset + length, 0) && !bpf_skb_store_bytes(skb, offset, content, length, 0) &&
	       (packet->to.version == 4 ? write_ipv4(skb, envelope) : write_ipv6(skb, envelope));
}

static __always_inline bool write_reset(struct __sk_buff *skb, const struct packet *packet,
					const struct address *from, const struct address *to, struct tcphdr *tcp)
{
	struct envelope envelope = { *from, *to, IPPROTO_TCP, sizeof(*tcp) };
	__u32 checksum_at = ETH_HLEN + ip_header_bytes(packet) + __builtin_offsetof(struct tcphdr, check);

	tcp->doff = sizeof(*tcp) / 4;
	tcp->rst = 1;
	/* In two steps, since a packet whose checksum is left to the hardware must carry only the first. */
	return rewrite(skb, packet, &envelope, tcp, sizeof(*tcp)) &&
	       !bpf_l4_csum_replace(skb, checksum_at, 0, pseudo_header_sum(envelope), BPF_F_PSEUDO_HDR) &&
	       !bpf_l4_csum_replace(skb, checksum_at, 0, sum(tcp, sizeof(*tcp), 0), 0);
}

/* What a closed port would answer (RFC 9293, 3.10.7.1). */
static __always_inline bool reset_sender(struct __sk_buff *skb, const struct packet *packet)
{
	struct tcphdr tcp = { .source = packet->to.port, .dest = packet->source_port };

	if (packet->tcp.ack) {
		tcp.seq = packet->tcp.ack_seq;
	} else {
		tcp.ack = 1;
		tcp.ack_seq =
			bpf_htonl(bpf_ntohl(packet->tcp.seq) + packet->payload_bytes + packet->tcp.syn + packet->tcp.fin);
	}
	return write_reset(skb, packet, &packet->to.address, &packet->from, &tcp);
}

/* Tells the server, which expects the byte numbered `next`, that nothing more will come. */
static __always_inline bool reset_receiver(struct __sk_buff *skb, const struct packet *packet, __u32 next)
{
	struct tcphdr tcp = { .source = packet->source_port, .dest = packet->to.port, .seq = bpf_htonl(next) };

	return write_reset(skb, packet, &packet->from, &packet->to.address, &tcp);
}

/* RFC 792 and RFC 4443, 3.1. */
static __always_inline bool port_unreachable(struct __sk_buff *skb, const struct packet *packet)
{
	bool ipv4 = packet->to.version == 4;
	__u32 quoted_bytes = ip_header_bytes(packet) + sizeof(struct udphdr);
	__u32 length = __builtin_offsetof(struct unreachable, quoted) + quoted_bytes;
	struct envelope envelope = { packet->to.address, packet->from, ipv4 ? IPPROTO_ICMP : IPPROTO_ICMPV6, length };
	struct unreachable icmp = { .type = ipv4 ? 3 : 1, .code = ipv4 ? 3 : 4 };

	if (bpf_skb_load_bytes(skb, ETH_HLEN, icmp.quoted, quoted_bytes))
		return false;
	icmp.checksum = fold(sum(&icmp, sizeof(icmp), ipv4 ? 0 : pseudo_header_sum(envelope)));
	return rewrite(skb, packet, &envelope, &icmp, length);
}
