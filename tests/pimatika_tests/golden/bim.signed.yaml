# Reviewed by the platform team.
name: invoice-agent
version: 3
not_after: 2099-06-30T00:00:00Z
default_policy: DENY
intent_profile:
  usage_contracts:
  - name: billing
    target: https://api.example.com/v1/  # Café accounts only.
    purpose: send-invoices
    data_class: [public, internal]
    allowed_methods: [GET, POST]
    max_payload_kb: 64
    max_total_kb: 4096
  - name: db
    target: tcp://db.example.com:5432
    purpose: send-invoices
    data_class: internal
    allowed_networks: [10.20.0.0/16]
service_graph:
  worker: [billing, db]
  mailer: [billing]
secrets:
- name: BILLING_TOKEN
  source: env:BILLING_TOKEN
  contracts: [billing]
process:
  allowed_executables: [/usr/bin/git, /usr/lib/git-core/]
  max_processes: 64
  max_memory_mb: 1024
  timeout_s: 600
filesystem:
  read_only: [~/.pyenv]
  read_write: [~/.cache/pip]
  hidden: [.env]
environment: [CI, NODE_ENV]
signature:
  v: 1
  pubkey: "03a107bff3ce10be1d70dd18e74bc09967e4d6309ba50d5f1ddc8664125531b8"
  ed25519: ca406e733d9e22b2caa01f781162bae37129e48c03917dc0a175fffdc5dc92c2f1c3f9f96a8931cd3ee66391ed26faba2ad44a75145f23f72dafec356c4f2909
