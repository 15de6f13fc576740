# Signed by the key in bim.pubkey, whose private half was thrown away. To change it, sign it with your own.
name: conclusive-run
default_policy: DENY
intent_profile:
  usage_contracts:
  - name: probe-example
    target: https://example.com
    purpose: conclusive-network-probe
    data_class: public
    allowed_methods: [CONNECT, GET]
    max_payload_kb: 64
signature:
  v: 1
  pubkey: f0994ae1dfe8e505ed689e2b6ed97aa7c6eea27b155e5c5cd993a230e04fc293
  ed25519: "0eb13e4b333a46e9b299cac8f13ddc4a6c8267bf0af724d6c667cc31ded35c7996a1d19a38d747c5286abb6cd7e349eaff26ba2d4169b7a6e143786600c4460e"
