import json
from ipaddress import ip_address

import pytest

from pimatika import PimatikaError, Target, is_guarded, parse_target


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("https://example.com:443/", "https://example.com"),
        ("HTTPS://Example.COM./a?token=1#b", "https://example.com/a"),
        ("https://bücher.example/é", "https://xn--bcher-kva.example/%C3%A9"),
        ("https://faß.example", "https://xn--fa-hia.example"),
        ("https://\uff45xample\u3002com", "https://example.com"),
        ("http://0x7f.1:8080", "http://127.0.0.1:8080"),
        ("http://2130706433", "http://127.0.0.1"),
        ("http://[2001:DB8:0:0::0001]:80", "http://[2001:db8::1]"),
        ("http://[::ffff:10.0.0.1]", "http://10.0.0.1"),
        ("tcp://DB_1.example.com:443/", "tcp://db_1.example.com:443"),
        ("udp://0x7f.1:53", "udp://127.0.0.1:53"),
        ("https://example.com/a/../b", "https://example.com/a/../b"),
        ("https://example.com#@evil.test", "https://example.com"),
    ],
)
def test_a_target_has_one_spelling(text, canonical):
    assert str(parse_target(text)) == canonical
    assert parse_target(canonical) == parse_target(text)


@pytest.mark.parametrize(
    "text",
    [
        *("", "example.com", "example.com:443", "https:example.com", "https:///example.com", "ftp://example.com"),
        *("https://example.com@evil.test", "https://example.com\\@evil.test", "https://example.com\\.evil.test"),
        *("https://exam\tple.com", "https://example.com\0.evil.test", " https://example.com", "https://%65xample.com"),
        *("https://example..com", "https://example.com..", "https://.", "https://*.example.com", "https://\udcff"),
        *("https://example.com:0", "https://example.com:65536", "https://example.com:+1", "https://example.com:\u0661"),
        *("https://1.2.3.4.5", "https://example.1", "https://[fe80::1%25eth0]", "https://::1", "https://[1.2.3.4]"),
        *("https://a\uff0fb.test", "https://" + "a" * 64 + ".test", "tcp://example.com", "tcp://example.com:22/x"),
    ],
)
def test_text_that_parsers_read_differently_is_refused(text):
    with pytest.raises(PimatikaError) as refusal:
        parse_target(text)
    assert refusal.value.hint
    assert str(refusal.value).isprintable()


def test_a_refusal_does_not_repeat_a_password():
    with pytest.raises(PimatikaError) as refusal:
        parse_target("https://me:hunter2@example.com")
    assert "hunter2" not in str(refusal.value)


def test_a_path_never_reads_as_part_of_the_host():
    assert str(Target("https", "example.com", 443, ".evil.test")) == "https://example.com .evil.test"


def test_wpt_urls_give_the_standards_host_or_none(vectors):
    cases = json.loads((vectors / "wpt-url" / "urltestdata.json").read_bytes())
    accepted = refused = 0
    for case in (case for case in cases if isinstance(case, dict)):
        try:
            target = parse_target(case["input"])
        except PimatikaError:
            refused += case.get("failure", False)
            continue
        assert not case.get("failure"), case
        accepted += 1
        assert target.scheme + ":" == case["protocol"]
        assert target.port == int(case["port"] or {"http": 80, "https": 443}[target.scheme])
        host = case["hostname"]
        assert target.host == (str(ip_address(host[1:-1])) if host.startswith("[") else host.removesuffix("."))
    assert refused == 267
    assert accepted > 100


@pytest.mark.parametrize(
    "address",
    [
        *("127.9.9.9", "169.254.169.254", "10.0.0.0", "172.31.255.255", "192.168.0.1", "100.64.0.0", "100.127.255.255"),
        *("0.0.0.0", "0.1.2.3", "224.0.0.1", "255.255.255.255", "::", "::1", "fe80::1%eth0", "fd00::1", "ff02::1"),
        *("::ffff:127.0.0.1", "::10.0.0.1", "::ffff:0:10.0.0.1", "64:ff9b::a9fe:a9fe", "64:ff9b:1::1", "2002:7f00:1::"),
        *("2001:0:c000:201::80ff:fffe", "not an address", "127.1", ""),
    ],
)
def test_guarded(address):
    assert is_guarded(address)


@pytest.mark.parametrize(
    "address",
    [
        *("192.0.2.123", "198.51.100.1", "203.0.113.1", "2001:db8::1", "172.32.0.0", "100.128.0.0", "11.0.0.0"),
        *("::ffff:203.0.113.1", "64:ff9b::203.0.113.1", "2002:cb00:7101::"),
    ],
)
def test_not_guarded(address):
    assert not is_guarded(address)
