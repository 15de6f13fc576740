"""What a workload sees and can change."""

import os
import socket
import sys
import sysconfig
from pathlib import Path

import pytest

import nazelo
from tests.e2e.harness import PYTHON, bim
from tests.nazelo_tests.jail.sandbox import Sandbox, attempts, python, tree

CONNECTS = """
import socket, sys
for name, address in (("path", sys.argv[1]), ("abstract", "\\0" + sys.argv[1])):
    if socket.socket(socket.AF_UNIX).connect_ex(address) == 0:
        print(name)
"""


def tampering(path):
    """Each way to get other content under `path`, which lies in a folder of the workspace."""
    folder = os.path.dirname(path)
    return attempts(
        write=f"echo x >> {path}",
        chmod=f"chmod 666 {path}",
        link=f"ln {path} {folder}/alias && echo x >> {folder}/alias",
        replace=f"echo x > {folder}/new && mv -f {folder}/new {path}",
        remove=f"rm -f {path}",
        move_parent=f'{PYTHON} -IS -c \'import os; os.rename("{folder}", "moved")\'',
    )


def test_home_environment_and_host_sockets_are_out_of_reach(sandbox):
    account = sandbox.account
    key = account.write(account.home / ".ssh/id_ed25519", "key", 0o600)
    agent = str(account.home / "agent.sock")
    script = attempts(
        key=f"cat {key}",
        variable="printenv TOKEN",
        other_process="cat /proc/*/environ | grep -a TOKEN=",
        credentials_in_etc="ls /etc/shadow",
    )
    with socket.socket(socket.AF_UNIX) as by_path, socket.socket(socket.AF_UNIX) as abstract:
        for server, address in ((by_path, agent), (abstract, "\0" + agent)):
            server.bind(address)
            server.listen()
        os.chown(agent, account.uid, -1)
        assert sandbox.run(python(CONNECTS, agent)).stdout == ""
        assert sandbox.control(python(CONNECTS, agent)).stdout == "path\nabstract\n"
    assert sandbox.run(script, env={"TOKEN": "secret"}).stdout == ""
    assert len(sandbox.control(script, env={"TOKEN": "secret"}).stdout.split()) == 4


def test_own_host_name_resolves_in_both_families(user_sandbox):
    script = "from socket import *\nfor each in AF_INET, AF_INET6: print(getaddrinfo(gethostname(), 0, each)[0][4][0])"
    assert user_sandbox.run(python(script)).stdout == "127.0.0.1\n::1\n"


def test_only_listed_variables_are_passed(user_sandbox):
    given = {"CI": "1", "LC_TIME": "C", "TZ": "UTC", "TERM": "xterm", "TOKEN": "secret"}
    run = user_sandbox.run(["env"], environment=["CI", "UNSET"], env=given)
    seen = dict(line.split("=", 1) for line in run.stdout.splitlines())
    assert sorted(seen) == ["CI", "HOME", "LANG", "LC_TIME", "PATH", "TERM", "TZ"] == run.jail["environment"]
    assert seen["HOME"] == str(user_sandbox.account.home)


def test_system_is_read_only_and_scratch_folders_are_private(sandbox):
    name = sandbox.account.home.name
    places = {"home": "~", "tmp": "/tmp", "var_tmp": "/var/tmp", "run": "/run", "shm": "/dev/shm"}
    writable = {place: f"test -w {folder}" for place, folder in {"root": "/", "usr": "/usr/bin", "etc": "/etc"}.items()}
    writable |= {"passwd": "test -w /etc/passwd", "sysctl": "test -w /proc/sys/kernel/core_pattern"}
    run = sandbox.run(attempts(**writable, **{place: f"touch {folder}/{name}" for place, folder in places.items()}))
    assert run.stdout.split() == list(places)
    assert not any(Path(folder.replace("~", str(sandbox.account.home)), name).exists() for folder in places.values())


def test_workspace_holds_no_stubs_during_or_after(sandbox):
    sandbox.account.write(".git/HEAD", "ref: refs/heads/main\n")
    before = tree(sandbox.workspace)
    absent = {"hidden": [".env", "a/b"], "protected": ["c"], "read_only": ["d"], "read_write": ["e/f"]}
    with sandbox.running("echo ready; cat", **absent) as run:
        run.process.stdout.readline()
        assert tree(sandbox.workspace) == before
    assert (run.returncode, tree(sandbox.workspace)) == (0, before)
    assert run.jail["filesystem"]["absent"] == [f"{sandbox.workspace}/d", f"{sandbox.workspace}/e/f"]


@pytest.mark.parametrize("who", ["user", "root", "sudo"])
def test_new_files_belong_to_the_user_who_has_no_capability(request, who):
    account = request.getfixturevalue(who)
    run = Sandbox(account).run("touch new; id -un > /dev/stdout; echo ~; grep -E '^Cap(Eff|Prm|Bnd)' /proc/self/status")
    name, home, *capabilities = run.stdout.splitlines()
    assert (name, home) == (account.name, str(account.home))
    assert [int(line.split()[1], 16) for line in capabilities] == [0, 0, 0]
    status = (account.workspace / "new").stat()
    assert (status.st_uid, status.st_gid) == (account.uid, account.gid)


def test_sudo_lends_the_workload_none_of_roots_files(sudo):
    secret = sudo.workspace / "roots"
    secret.touch(0o660)
    sudo.write(sudo.home / "notes/mine", "mine\n")
    script = "cat ~/notes/mine; " + attempts(read="cat roots")
    assert Sandbox(sudo).run(script, read_only=["~/notes"]).stdout == "mine\n"
    assert Sandbox(sudo).control(attempts(read="cat roots")).stdout == "read\n"


@pytest.mark.parametrize("closed", [False, True])
def test_root_is_told_why_another_users_workspace_fails(root, user, closed):
    user.home.chmod(0o700 if closed else 0o755)
    workspace = user.mkdir("namespace")
    run = Sandbox(root).run("touch new", workspace=workspace)
    assert run.returncode == (125 if closed else 1)
    assert "run as their owner, or chown them" in run.result.hint
    assert Sandbox(root).control(["touch", workspace / "new"]).returncode == 0


def test_listed_paths_are_shown_as_listed(sandbox):
    account = sandbox.account
    for path in ("tools/real/file", "cache/file", "cache/frozen/file", "other/file", "work/docs/file"):
        account.write(account.home / path, "text")
    (account.home / "linked").symlink_to("tools/real")
    script = attempts(
        read_through_link="cat ~/linked/file",
        write_read_only="touch ~/linked/new",
        write_read_write="touch ~/cache/new",
        write_nested="touch ~/cache/frozen/new",
        write_in_workspace="touch docs/new",
        read_unlisted="cat ~/other/file",
    )
    run = sandbox.run(script, read_only=["~/linked", "~/cache/frozen", "docs"], read_write=[account.home / "cache"])
    assert run.stdout.split() == ["read_through_link", "write_read_write"]
    assert (account.home / "cache/new").exists()
    assert len(sandbox.control(script).stdout.split()) == 6


def test_hidden_paths_can_be_neither_read_nor_replaced(sandbox):
    account = sandbox.account
    for path in ("config/.env", "vault/inner/key", account.home / "cache/token"):
        account.write(path, "secret")
    reading = attempts(
        file="cat config/.env", folder="chmod 700 vault; cat vault/inner/key", listed="cat ~/cache/token"
    )
    script = f"{reading}; {tampering('config/.env')}"
    hidden = ["config/.env", "vault", "~/cache/token"]
    assert sandbox.run(script, hidden=hidden, read_only=["~/cache", "vault/inner"]).stdout == ""
    assert (account.workspace / "config/.env").read_text() == "secret"
    assert len(sandbox.control(script).stdout.split()) == 9


def test_socket_in_the_workspace_is_reachable_unless_hidden(user_sandbox):
    path = str(user_sandbox.workspace / "daemon.sock")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path)
        server.listen()
        os.chown(path, user_sandbox.account.uid, -1)
        assert user_sandbox.run(python(CONNECTS, path)).stdout == "path\n"
        hidden = user_sandbox.run(python(CONNECTS, path), hidden=[path])
    assert (hidden.returncode, hidden.stdout) == (0, "")


def test_keys_chain_receipt_and_bim_are_safe_inside_the_workspace(operator):
    account = operator.account
    keys = {
        variable: str(account.write(f"keys/{name}", (operator.keys / name).read_bytes(), 0o600))
        for variable, name in (("LITATOLI_KEY_FILE", "signing.key"), ("LITATOLI_ED25519_KEY_FILE", "ed25519.key"))
    }
    policy = account.write("policy/bim.signed.yaml", operator.sign(bim()).read_bytes())
    victim = account.write(account.home / "victim", "untouched")
    account.mkdir("log")
    account.mkdir("out")
    evidence = ["--bim", policy, "--log-file", "log/chain.jsonl", "--receipt", "out/receipt.json", "--run-id", "R"]
    script = "; ".join(
        [
            attempts(blake3="cat keys/signing.key", ed25519="cat keys/ed25519.key"),
            attempts(redirect=f"ln -sf {victim} out/receipt.json"),
            *map(tampering, ["keys/ed25519.key", "policy/bim.signed.yaml", "log/chain.jsonl", "out/receipt.json"]),
        ]
    )
    done = account.run(["nazelo-trust", "run", *evidence, "--", "sh", "-c", script], env=keys)
    assert (done.returncode, done.stdout, victim.read_text()) == (0, "", "untouched"), done.stderr
    verified = account.run(["nazelo-trust", "verify", *evidence, "--expected-pubkey", operator.public_key])
    assert verified.returncode == 0, verified.stdout
    assert {"blake3", "ed25519", "redirect", "write", "move_parent"} <= set(operator.control(script).stdout.split())


def test_replaced_link_to_a_protected_file_is_put_back(sandbox):
    sandbox.account.write("policies/v1.yaml", "signed")
    link = sandbox.workspace / "bim.yaml"
    link.symlink_to("policies/v1.yaml")
    run = sandbox.run("echo x > bim.yaml; rm bim.yaml; echo forged > bim.yaml", protected=["bim.yaml"])
    assert (link.is_symlink(), link.read_text()) == (True, "signed")
    (aside,) = sandbox.workspace.glob("bim.yaml.refused-*")
    assert aside.read_text() == "forged\n"
    assert str(aside) in run.result.message


def test_link_left_where_a_rule_points_is_refused(user_sandbox):
    user_sandbox.account.write(user_sandbox.account.home / ".ssh/key", "key")
    assert user_sandbox.run("ln -s ~/.ssh build", read_write=["build"]).returncode == 0
    run = user_sandbox.run("cat build/key", read_write=["build"])
    assert isinstance(run.result, nazelo.SpecError)
    assert "is a link that a workload can change" in str(run.result)


def test_folder_closed_by_one_run_does_not_unhide_a_file_for_the_next(user_sandbox):
    user_sandbox.account.write("config/.env", "secret")
    assert user_sandbox.run("chmod 0 config", hidden=["config/.env"]).returncode == 0
    run = user_sandbox.run("chmod 700 config; cat config/.env", hidden=["config/.env"])
    assert (run.returncode, run.stdout) == (125, "")
    assert "chmod u+rx" in run.result.hint


def test_our_installation_in_the_workspace_is_read_only(sandbox):
    assert sandbox.control([sys.executable, "-m", "venv", "--without-pip", ".venv"]).returncode == 0
    site_packages = next(sandbox.workspace.glob(".venv/lib/*/site-packages"))
    sandbox.account.write(
        site_packages / "ours.pth", f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    )
    script = attempts(plant=f"touch {site_packages}/evil.pth", move="mv .venv moved", elsewhere="touch file")
    run = sandbox.prepare(script)
    done = sandbox.control([".venv/bin/python", *run.command_line[1:]])
    assert done.stdout.split() == ["elsewhere"], done.stderr
    assert sandbox.run(script).stdout.split() == ["plant", "move", "elsewhere"]


@pytest.mark.parametrize(
    ("workspace", "complaint"),
    [("..", "contains the home folder"), ("/", "contains the home folder"), ("absent", "is not a folder")],
)
def test_unsafe_workspace_is_refused(user_sandbox, workspace, complaint):
    run = user_sandbox.run("echo started", workspace=user_sandbox.workspace / workspace)
    assert (type(run.result), run.stdout, run.events) == (nazelo.SpecError, "", [])
    assert complaint in str(run.result)


def test_under_sudo_the_invoking_users_home_is_no_workspace(sudo):
    assert "contains the home folder" in str(Sandbox(sudo).run("true", workspace=sudo.home).result)


def test_awkward_names_stay_names(user_sandbox):
    account = user_sandbox.account
    workspace = account.mkdir(os.fsdecode(b"--bind a\n\xff'b"))
    account.write(workspace / "-x y", "secret")
    (account.home / "shortcut").symlink_to(workspace)
    run = user_sandbox.run("cat ./-x*; pwd -P", workspace=account.home / "shortcut", hidden=["-x y"], text=False)
    assert run.stdout == os.fsencode(workspace) + b"\n"
    assert run.jail["filesystem"]["hidden"] == [f"{account.workspace}/--bind a\n\\xff'b/-x y"]


@pytest.mark.parametrize("home", ["/", "/usr/sbin", "/nonexistent"])
def test_any_home_is_writable_inside(user_sandbox, home):
    assert user_sandbox.run("touch ~/file && ls /usr/sbin | head -1", env={"HOME": home}).stdout != ""
