name: invoice-agent
not_after: 2099-01-01T00:00:00Z
intent_profile:
  usage_contracts:
  - name: billing  # Inspected.
    target: https://api.example.com/v1/
    purpose: send-invoices
    data_class: internal
    allowed_methods: [GET, POST]
    max_payload_kb: 4
    max_total_kb: 64
  - name: rates
    target: https://rates.example.com
    purpose: send-invoices
    data_class: internal
    allowed_methods: [CONNECT]
  - name: marketing
    target: https://ads.example.com
    purpose: advertise
    data_class: public
    allowed_methods: [GET]
secrets:
- name: BILLING_TOKEN
  source: env:BILLING_TOKEN
  contracts: [billing]
process:
  allowed_executables: [/bin/sh, /usr/bin/curl, /usr/lib/git-core/]
  timeout_s: 60
signature:
  v: 1
  pubkey: "04934382c2b635b9de4a22a2fd4681c67098800d43d1c9488822cff40f790453"
  ed25519: "3834ad1a02c82abf2636f5322ae7a110e7b8cf8d0b87f96c7f6c6da90cc812ccc80b2e7f22c4f10ffe14a26ae0e83c90b52a8cdd2e7803492b247ab8f415ee0b"
