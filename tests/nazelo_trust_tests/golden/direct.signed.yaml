name: probe
intent_profile:
  usage_contracts:
  - name: probe-example
    target: https://example.com
    purpose: probe
    data_class: public
    allowed_methods: [CONNECT, GET]
    max_payload_kb: 16
    max_total_kb: 32
signature:
  v: 1
  pubkey: "04934382c2b635b9de4a22a2fd4681c67098800d43d1c9488822cff40f790453"
  ed25519: "7eadf643e9c07882d25a17b5345a202be0dd0c5ea45bff321bc2a5686562f7b63be2c5e4e852dffeff72a95092f3457480c1ef58606b26761da36ef820029f04"
