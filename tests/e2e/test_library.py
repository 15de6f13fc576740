"""The same run from Python."""

import json

from tests.e2e.harness import bim, contract

PROGRAM = """
import json, os, sys
from concurrent.futures import ThreadPoolExecutor
import nazelo_trust

bim, public_key = sys.argv[1:]

def one(number):
    script = "cat; curl -sS https://example.com; curl -sS https://example.org"
    with nazelo_trust.run(["sh", "-c", script], bim=bim, input=b"%d " % number) as result:
        audit = nazelo_trust.audit(result.log_file, run_id=result.run_id, bim=bim, expected_pubkey=public_key)
        verdicts = [decision["verdict"] for decision in result.decisions]
        return result.exit_code, result.stdout.read().decode(), b"resolve" in result.stderr.read(), verdicts, audit.ok

one(0)
descriptors = os.listdir("/proc/self/fd")
with ThreadPoolExecutor(4) as pool:
    print(json.dumps(list(pool.map(one, range(8)))))
assert len(os.listdir("/proc/self/fd")) == len(descriptors)
"""


def test_threads_run_at_once_each_with_its_own_result_and_leave_no_descriptor(operator, lab):
    signed = operator.sign(bim(contract("https://example.com", "GET")))
    done = operator.account.run(["python", "-c", PROGRAM, signed, operator.public_key])
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout) == [
        [6, f"{n} Hello from example.com\n", True, ["ALLOW", "DENY"], True] for n in range(8)
    ]
    assert len(lab.arrivals(kind="request")) == 9
