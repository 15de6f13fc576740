#!/usr/bin/env bash
# Installs Debian packages, as root. The servers among them run only in the lab, so none is started or enabled here.
set -euo pipefail

no_start=/usr/sbin/policy-rc.d
no_enable=/run/systemd/system-preset/00-nazelo-trust.preset
temporary=("$no_enable")
trap 'rm -f "${temporary[@]}"' EXIT

install -D -m 644 <(echo 'disable *') "$no_enable"
if [[ ! -e $no_start ]]; then
    temporary+=("$no_start")
    install -m 755 <(printf '#!/bin/sh\nexit 101\n') "$no_start"
fi

export DEBIAN_FRONTEND=noninteractive
# One broken third-party source must not stop an install that does not need it.
apt-get update -qq || true
apt-get install -qq --yes --no-install-recommends -o DPkg::Lock::Timeout=120 "$@" >/dev/null
