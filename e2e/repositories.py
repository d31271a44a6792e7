"""Package repositories on the bed's mirror, one for each minor version as on pkgs.k8s.io."""

import hashlib
import os
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from cluster import FOLDER, SITE
from processes import output

ROOT = SITE / "core:"
CONFIGURATION_FILE = "etc/default/kubelet"
DROP_IN = "usr/lib/systemd/system/kubelet.service.d/20-packaged.conf"
DNF_TOOLS = FOLDER / "dnf"
"""A Debian system with dnf and rpm. It builds and signs packages, and lends a node its programs."""
BOOTSTRAP = ["unshare", "--mount", "mmdebstrap", "--quiet", "--mode=root"]
MIRROR = os.environ.get("DEBIAN_MIRROR", "").split()


@dataclass(frozen=True)
class Package:
    release: str
    name: str
    files: Mapping[str, bytes] = field(default_factory=dict)
    revision: str = "1.1"
    needs: Mapping[str, str] = field(default_factory=dict)
    """The lowest version of each."""
    recommends: str = ""
    """Only in a deb."""
    own_version: str = ""
    """If it does not follow the release."""
    is_fix: bool = False
    """A security update: apt has those in a repository of their own, and dnf an advisory for each."""

    @property
    def version(self) -> str:
        return f"{self.own_version or self.release.removeprefix('v')}-{self.revision}"


def folder(release: str, kind: str) -> Path:
    return ROOT / "stable:" / release.rsplit(".", 1)[0] / kind


def url(release: str, kind: str) -> str:
    return f"https://mirror.refit.test/{folder(release, kind).relative_to(SITE)}/"


def is_configuration(path: str) -> bool:
    return path.startswith("etc/")


def write_tree(root: Path, files: Mapping[str, bytes]) -> None:
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content)
        (root / path).chmod(0o755 if "bin/" in path else 0o644)


def publish_deb(package: Package) -> None:
    needs = ", ".join(f"{name} (>= {version})" for name, version in package.needs.items())
    fields = {"Package": package.name, "Version": package.version, "Architecture": "amd64", "Depends": needs}
    fields |= {"Recommends": package.recommends, "Maintainer": "Refit's tests", "Description": package.name}
    control = "".join(f"{key}: {value}\n" for key, value in fields.items() if value)
    own = {"DEBIAN/control": control.encode()}
    if settings := [f"/{path}\n" for path in package.files if is_configuration(path)]:
        own["DEBIAN/conffiles"] = "".join(settings).encode()

    file = folder(package.release, "deb-security" if package.is_fix else "deb")
    file /= f"{package.name}-{package.version}.deb"
    file.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as temporary:
        write_tree(Path(temporary, "root"), {**package.files, **own})
        output(["dpkg-deb", "--build", "-Znone", Path(temporary, "root"), file])
    add_to_index(file)


def publish_debians_kernel(release: str) -> str:
    """Debian 12's, as a security update. Returns its name as `uname -r` has it."""
    published = folder(release, "deb-security")
    published.mkdir(parents=True, exist_ok=True)
    keep = (
        f'--extract-hook=cp "$1"/var/cache/apt/archives/linux-image-[0-9]*.deb {shlex.quote(str(published))}'
    )
    download = ["--variant=extract", "--include=linux-image-cloud-amd64", keep]
    output([*BOOTSTRAP, *download, "bookworm", "/dev/null", *MIRROR])
    [file] = published.glob("linux-image-[0-9]*.deb")
    add_to_index(file)
    return file.name.removeprefix("linux-image-").split("_")[0]


def add_to_index(file: Path) -> None:
    control, content = output(["dpkg-deb", "--field", file]), file.read_bytes()
    digest = hashlib.sha256(content).hexdigest()
    with (file.parent / "Packages").open("a") as index:
        index.write(f"{control}Filename: {file.name}\nSize: {len(content)}\nSHA256: {digest}\n\n")


def with_dnf_tools(*command: str) -> str:
    """In a process namespace, so that gpg's agent ends with the command."""
    return output(["unshare", "--pid", "--fork", "chroot", DNF_TOOLS, "env", "-i", "HOME=/root", *command])


def build_dnf_tools() -> None:
    if (DNF_TOOLS / "key.asc").exists():
        return
    shutil.rmtree(DNF_TOOLS, ignore_errors=True)
    tools = "--include=dnf,dnf-plugins-core,rpm,rpm2cpio,createrepo-c,gpg,gpg-agent"
    output([*BOOTSTRAP, "--variant=apt", tools, "bookworm", DNF_TOOLS, *MIRROR])
    with_dnf_tools(
        "gpg", "--batch", "--passphrase=", "--quick-generate-key", "tests", "rsa2048", "sign", "never"
    )
    with_dnf_tools("gpg", "--armor", "--output=/key.asc", "--export", "tests")


def publish_rpm(package: Package) -> None:
    version, revision = package.version.split("-")
    spec = [
        f"Name: {package.name}",
        f"Version: {version}",
        f"Release: {revision}",
        "Summary: -",
        "License: -",
    ]
    spec += ["AutoReqProv: no", *(f"Requires: {name} >= {lowest}" for name, lowest in package.needs.items())]
    spec += ["%define _binary_payload w0.ufdio", "%define _build_id_links none", "%description", "%files"]
    spec += [f"{'%config(noreplace) ' * is_configuration(path)}/{path}" for path in package.files]
    work, published = DNF_TOOLS / "work", folder(package.release, "rpm")
    shutil.rmtree(work, ignore_errors=True)
    write_tree(work, {"spec": "\n".join(spec).encode()} | {f"root/{p}": c for p, c in package.files.items()})
    with_dnf_tools("rpmbuild", "-bb", "--buildroot=/work/root", "--define=_rpmdir /work", "/work/spec")
    built = f"/work/x86_64/{package.name}-{package.version}.x86_64.rpm"
    with_dnf_tools("rpmsign", "--define=__gpg /usr/bin/gpg", "--key-id=tests", "--addsign", built)

    published.mkdir(parents=True, exist_ok=True)
    for earlier in published.glob("*.rpm"):
        earlier.rename(work / "x86_64" / earlier.name)
    with_dnf_tools("createrepo_c", "/work/x86_64")
    if package.is_fix:
        (work / "updateinfo.xml").write_text(advisory(package))
        with_dnf_tools("modifyrepo_c", "/work/updateinfo.xml", "/work/x86_64/repodata")
    shutil.rmtree(published)
    (work / "x86_64").rename(published)


def advisory(package: Package) -> str:
    """The repository has it until the next package is published."""
    version, revision = package.version.split("-")
    listed = (
        f'<package name="{package.name}" epoch="0" version="{version}" release="{revision}" arch="x86_64"/>'
    )
    update = f"<id>TEST-1</id><title>A fix</title><pkglist><collection>{listed}</collection></pkglist>"
    return f'<updates><update status="final" type="security">{update}</update></updates>'


def remove() -> None:
    for leftover in (ROOT, ROOT.with_name("offline")):
        shutil.rmtree(leftover, ignore_errors=True)


@contextmanager
def offline() -> Iterator[None]:
    hidden = ROOT.rename(ROOT.with_name("offline"))
    yield
    hidden.rename(ROOT)
