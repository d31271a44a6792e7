"""The image under test."""

import hashlib
import json
import shutil
import tarfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from cluster import BED
from processes import output


@dataclass(frozen=True)
class Refit:
    program: Path
    image: str


def publish(archive: Path, folder: Path) -> Refit:
    """Its tag is its digest, so a kept node never runs an earlier build. The command goes to `folder`."""
    # A copy, since a build may replace the archive meanwhile.
    copy = Path(shutil.copy(archive, folder / "image.tar"))
    with copy.open("rb") as file:
        tag = hashlib.file_digest(file, "sha256").hexdigest()[:12]
    output([BED, "publish", copy, "refit", tag])
    extract_refit(copy, folder / "refit")
    return Refit(folder / "refit", f"refit.test/refit:{tag}")


def extract_refit(archive: Path, destination: Path) -> None:
    """Takes the command and the agent from the image, so that what runs is what ships."""

    def member(tar: tarfile.TarFile, name: str) -> IO[bytes]:
        file = tar.extractfile(name)
        assert file, f"{archive} lacks {name}"
        return file

    with tarfile.open(archive) as image:

        def blob(digest: str) -> IO[bytes]:
            return member(image, "blobs/" + digest.replace(":", "/"))

        [manifest] = json.load(member(image, "index.json"))["manifests"]
        [layer] = json.load(blob(manifest["digest"]))["layers"]
        with tarfile.open(fileobj=blob(layer["digest"])) as files:
            for program in (destination, destination.with_name("refit-agent")):
                program.write_bytes(member(files, f"./usr/local/bin/{program.name}").read())
                program.chmod(0o755)
