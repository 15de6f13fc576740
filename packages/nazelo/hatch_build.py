"""Compiles the tc filter and the launcher into the wheel."""

import shutil
import subprocess
import sysconfig
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

BUILT = Path("src/nazelo/_built")


class CompileHook(BuildHookInterface):
    def initialize(self, version, build_data):
        root = Path(self.root)
        if shutil.which("clang") is None:
            raise SystemExit("nazelo is built with clang: sudo apt-get install clang libbpf-dev libseccomp-dev")
        (root / BUILT).mkdir(exist_ok=True)
        compile_filters(root)
        build_data["artifacts"].append(f"/{BUILT}")
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")


def compile_filters(root):
    # The BPF target has no include path of its own for the kernel's asm/ headers.
    headers = f"/usr/include/{sysconfig.get_config_var('MULTIARCH')}"
    for source in (root / "bpf").glob("*.bpf.c"):
        flags = ["-target", "bpf", "-O2", "-g", "-Wall", "-Werror", f"-I{headers}", "-fdebug-compilation-dir=."]
        output = root / BUILT / source.with_suffix(".o").name
        subprocess.run(["clang", *flags, "-c", source.name, "-o", output], cwd=source.parent, check=True)
