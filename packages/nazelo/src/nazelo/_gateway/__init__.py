"""The gateway: everything that leaves a sandbox in proxy mode is judged and relayed here."""
