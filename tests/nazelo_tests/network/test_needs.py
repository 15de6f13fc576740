import json
import select
import socket
import sys

ASK = "import json; from nazelo._network.needs import needs; print(json.dumps([need._asdict() for need in needs()]))"


def failures(account, *wrapper):
    result = account.run([*wrapper, sys.executable, "-c", ASK])
    assert result.stderr == ""
    return {need["name"]: need for need in json.loads(result.stdout) if not need["ok"]}


def test_root_has_everything_and_no_trial_touches_the_host(lab, root):
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as link_changes:
        link_changes.bind((0, 1))
        assert failures(root) == {}
        assert select.select([link_changes], [], [], 0)[0] == []
    assert lab.arrivals() == []


def test_an_ordinary_user_lacks_only_what_the_default_run_can_do_without(user):
    lacking = failures(user)
    assert list(lacking) == ["eBPF filter", "veth and NAT"]
    assert all("sudo" in need["fix"] and not need["essential"] for need in lacking.values())


def test_forwarding_off_comes_with_its_fix(root):
    switched_off = ["unshare", "--net", "sh", "-c", 'sysctl -qw net.ipv4.ip_forward=0 && exec "$@"', "sh"]
    assert "sysctl -w net.ipv4.ip_forward=1" in failures(root, *switched_off)["IPv4 forwarding"]["fix"]
