"""What is measured. Each function runs one client once behind a contender, and returns one figure."""

import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from bench.contenders import HOST, Contender

BULK_BYTES = 500 * 10**6
CONNECTIONS = 30
WARM_SANDBOXES = 12

# wrk knows no proxy. proxychains sends its CONNECT, and then leaves the connection alone.
WRK = r"""
if [ -n "$HTTPS_PROXY" ]; then
    port=${HTTPS_PROXY##*:}
    login=$(echo "$HTTPS_PROXY" | sed -n 's|.*//\(.*\):\(.*\)@.*|\1 \2|p')
    printf 'strict_chain\nproxy_dns\n[ProxyList]\nhttp 127.0.0.1 %s %s\n' "${port%/}" "$login" > proxychains.conf
    exec proxychains4 -q -f proxychains.conf wrk "$@"
fi
exec wrk "$@"
"""
SLOW_READER = f"""
curl -fsS -o /dev/null https://{HOST}/bulk
curl -fsS https://{HOST}/bulk | {{ sleep 1; head -c 20000000 > /dev/null; }}
echo done
read leave
"""


def start_up(contender: Contender) -> float:
    """Milliseconds for `true`, whole process."""
    start = time.perf_counter()
    contender.run("true")
    return (time.perf_counter() - start) * 1000


def warm_start(contender: Contender) -> float:
    """Milliseconds for one more sandbox."""
    return median(map(float, contender.output(*contender.loop, str(WARM_SANDBOXES)).split()[2:]))


def bulk(contender: Contender) -> float:
    """Megabytes a second, from the first byte of the answer to its last."""
    figures = _curl(contender, "%{size_download} %{time_starttransfer} %{time_total}", f"https://{HOST}/bulk")
    size, first, last = map(float, figures.split())
    if size != BULK_BYTES:
        sys.exit(f"{size:.0f} bytes arrived, not {BULK_BYTES}")
    return size / (last - first) / 1e6


def requests(contender: Contender) -> float:
    """Requests a second on 16 kept connections."""
    script = contender.account.write("wrk.sh", WRK)
    report = contender.run(
        "sh", script, "--threads", "1", "--connections", "16", "--duration", "2s", f"https://{HOST}/ok"
    )
    if "Non-2xx" in report or "Socket errors" in report:
        sys.exit(f"some requests failed:\n{report}")
    return float(report.partition("Requests/sec:")[2].split()[0])


def new_connection(contender: Contender) -> float:
    """Milliseconds for a connection, a full handshake and one request."""
    # To verify, curl reads the whole trust store again for each connection, and that noise drowns the rest.
    fresh = ["--insecure", "--no-sessionid", "--header", "Connection: close"]
    lines = _curl(contender, r"%{num_connects} %{time_total}\n", *fresh, f"https://{HOST}/ok?[1-{CONNECTIONS}]")
    timings = [line.split() for line in lines.splitlines()]
    if {connects for connects, _ in timings} != {"1"}:
        sys.exit("curl used a connection again")
    return median(float(seconds) for _, seconds in timings) * 1000


def peak_memory(contender: Contender) -> float:
    """MiB of the supervisor, after a fast download and a stalled one."""
    command = [*contender.prefix, "sh", contender.account.write("slow-reader.sh", SLOW_READER)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with contender.account.popen(command, env=contender.environment or {}, **pipes) as process:
        process.stdout.readline()
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        process.communicate(b"\n")
    return int(peak[1]) / 1024


def _curl(contender: Contender, figures: str, *arguments: str) -> str:
    return contender.run("curl", "-fsS", "--http1.1", "--output", "/dev/null", "--write-out", figures, *arguments)
