#!/usr/bin/env python3
"""Writes the index of the headers, symbols, fields, libraries and CMake targets in each release.

It reads NVIDIA's wheels and Debian's ROCm packages. It needs Universal Ctags and dpkg-deb.
docs/reference/toolkit-index.md describes the files that it writes.
"""

import argparse
import io
import json
import lzma
import re
import shutil
import subprocess
import tomllib
import urllib.request
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Any

# Each part, with the packages that hold it. A name belongs to the first part that has it. A part
# that is a component in model/recipes.toml has the same name here.
CUDA_WHEELS = {
    "cuda": ["cuda-runtime", "cuda-crt", "cuda-nvcc", "nvvm", "nvptxcompiler"],
    "cccl": ["cuda-cccl"],
    "cublas": ["cublas"],
    "cufft": ["cufft"],
    "cufile": ["cufile"],
    "cupti": ["cuda-cupti"],
    "curand": ["curand"],
    "cusparse": ["cusparse"],
    "cusolver": ["cusolver"],
    "cuxxfilt": ["cuda-cuxxfilt"],
    "npp": ["npp"],
    "nvfatbin": ["nvfatbin"],
    "nvjitlink": ["nvjitlink"],
    "nvjpeg": ["nvjpeg"],
    "nvml": ["nvml-dev"],
    "nvrtc": ["cuda-nvrtc"],
    "nvtx": ["nvtx"],
    "profiler-api": ["cuda-profiler-api"],
}
# These have release numbers of their own.
SEPARATE_WHEELS = {"cudnn": "cuDNN", "nccl": "NCCL"}
ROCM_LIBRARIES = """rocblas rocfft rocprim rocrand rocsolver rocsparse rocthrust rocwmma hipblas hipblaslt
    hipcub hipfft hiprand hipsolver hipsparse hipsparselt miopen rccl roctx"""
ROCM_DEBS = {
    "rocm": ["libamdhip64-dev"],
    "hsa-runtime": ["libhsa-runtime-dev"],
    "comgr": ["libamd-comgr-dev"],
    "hipblas-common": ["libhipblas-common-dev"],
    "rocm-smi": ["librocm-smi-dev"],
    "rocm-core": ["librocm-core-dev"],
} | {name: [f"lib{name}-dev"] for name in ROCM_LIBRARIES.split()}
DEBIAN_SUITES = ["bookworm", "trixie", "sid", "experimental"]

NAMESPACES = ["thrust", "cub", "cuda", "hipcub", "rocprim", "rocwmma"]
# Ctags must expand the macros that open a namespace, or that stand before a struct's name.
MACROS = {
    "PACKED_ALIGNMENT": "",
    "THRUST_NAMESPACE_BEGIN": "namespace thrust {",
    "THRUST_NAMESPACE_END": "}",
    "CUB_NAMESPACE_BEGIN": "namespace cub {",
    "CUB_NAMESPACE_END": "}",
    "BEGIN_HIPCUB_NAMESPACE": "namespace hipcub {",
    "END_HIPCUB_NAMESPACE": "}",
    "BEGIN_ROCPRIM_NAMESPACE": "namespace rocprim {",
    "END_ROCPRIM_NAMESPACE": "}",
    "_LIBCUDACXX_BEGIN_NAMESPACE_CUDA": "namespace cuda {",
    "_LIBCUDACXX_END_NAMESPACE_CUDA": "}",
    "_CCCL_BEGIN_NAMESPACE_CUDA": "namespace cuda {",
    "_CCCL_END_NAMESPACE_CUDA": "}",
}
# A project could have chosen any other name, such as `min` or `half`, for itself.
DISTINCTIVE = re.compile(
    r"(?:cu|nv|CU_?|NV_?)[A-Z]|__HIP_|CU[a-z]|(?:PFN|THRUST|CCCL)_|__[a-z]\w+[^_]$|atomic[A-Z]|nv_bfloat"
    r"|(?i:cu(?:da|blas|dnn|fft|pti|rand|solver|sparse)|nv(?:jpeg|ml|rtc|tx)|npp|nccl"
    r"|hip|roc(?:blas|fft|m_|rand|solver|sparse|tx)|hsa_|miopen|amd_comgr|rsmi_)\w{3}"
    r"|(?:tex|surf)(?:[123]D|ture[A-Z]|ace[A-Z])|(?:csr|bsr)\w*Info"
)
# These headers belong to another project or platform, or list every call again for a profiler.
LEFT_OUT = re.compile(
    r"^CL/|nvidia_detail|generated_\w+_meta|_cbid\.h|hip_prof_str|hip_api_trace"
)
COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:[^"\\\n]|\\.)*"', re.DOTALL)
# Ctags misses a function that has a macro with arguments before it, as deprecated ones do.
EXPORTED = re.compile(r"[A-Z]API\s+((?:cu|nv)\w+)\s*\(")
IMPORTED_TARGET = re.compile(r"add_library\(([\w-]+::[\w:-]+) ")
DOCUMENTED_REMOVALS = tomllib.loads(
    Path(__file__).with_name("replacements.toml").read_text()
)

Name = tuple[str, str]  # a kind and a name


@dataclass
class Release:
    """The names in one release of one part."""

    label: str
    names: dict[Name, str]  # each name, with the header that declares it
    # Every identifier in the headers. One in a library's folder is also there as `thrust::sort`.
    words: set[str]
    owners: set[str]  # the structs whose fields are known


def download(url: str, headers: dict[str, str] | None = None) -> bytes:
    with urllib.request.urlopen(
        urllib.request.Request(url, headers=headers or {})
    ) as answer:
        return bytes(answer.read())


class RemoteFile(io.RawIOBase):
    """Reads a file by HTTP ranges, since the headers are a small part of a wheel."""

    def __init__(self, url: str, size: int) -> None:
        self.url, self.size, self.position = url, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = offset + [0, self.position, self.size][whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        end = min(self.size, self.position + len(buffer))
        if end <= self.position:
            return 0
        data = download(self.url, {"Range": f"bytes={self.position}-{end - 1}"})
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)


def numbers(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version))


def minor(version: str) -> str:
    return ".".join(map(str, numbers(version)[:2]))


@cache
def wheels(pypi: str, project: str) -> dict[str, dict[str, Any]]:
    """Returns the final releases of a project for x86-64 Linux, oldest first."""
    accept = {"Accept": "application/vnd.pypi.simple.v1+json"}
    files = json.loads(download(f"{pypi}/{project}/", accept))["files"]
    pattern = r"[^-]+-([\d.]+(?:post\d+)?)-.*(?:linux.*x86_64|any)\.whl"
    found = {
        m[1]: file for file in files if (m := re.fullmatch(pattern, file["filename"]))
    }
    return dict(sorted(found.items(), key=lambda item: numbers(item[0])))


def open_wheel(file: dict[str, Any]) -> zipfile.ZipFile:
    return zipfile.ZipFile(
        io.BufferedReader(RemoteFile(file["url"], file["size"]), 1 << 20)
    )


def unpack_wheels(files: list[dict[str, Any]], folder: Path) -> None:
    for wheel in map(open_wheel, files):
        for name in wheel.namelist():
            if re.search(r"/(include|cmake)/", name) and not re.search(
                r"\.pyc?$", name
            ):
                wheel.extract(name, folder)
            elif re.search(r"/lib[\w-]+\.so[\d.]*$", name):
                (folder / PurePosixPath(name).name).touch()


def unpack_debs(urls: list[str], folder: Path) -> None:
    for url in urls:
        subprocess.run(["dpkg-deb", "-x", "-", folder], input=download(url), check=True)


def declarations(headers: dict[Path, str]) -> Iterator[tuple[Name, str]]:
    """Yields each public symbol and each field of a C struct. A C++ symbol has its header."""
    command = [
        "ctags",
        "--output-format=json",
        "--language-force=C++",
        "--kinds-C++=+pxN",
    ]
    command += ["--extras=+F", "--sort=no", "-L", "-", "-f", "-"]
    command += [word for macro in MACROS.items() for word in ("-D", "=".join(macro))]
    paths = "\n".join(map(str, headers))
    output = subprocess.run(
        command, input=paths, capture_output=True, text=True, check=True
    )
    tags = [json.loads(line) for line in output.stdout.splitlines()]
    aliases = defaultdict(list)
    for tag in tags:
        if tag["kind"] == "typedef" and tag.get("typeref", "").startswith(
            ("struct:", "union:")
        ):
            aliases[tag["typeref"].split(":", 1)[1]].append(tag["name"])
    for tag in tags:
        name, header = tag["name"], headers[Path(tag["path"])]
        scope = tag.get("scope", "").split("::")
        is_guard = tag["kind"] == "macro" and re.search(
            r"_(H|HPP|CUH|INCLUDED)_*$", name
        )
        if is_guard or name.startswith("__anon") or not name.isidentifier():
            continue
        if scope[0] in NAMESPACES:
            if (
                len(scope) == 1
                and not name.startswith("_")
                and tag["kind"] != "namespace"
            ):
                yield ("symbol", f"{scope[0]}::{name}"), header
        elif tag["kind"] == "member":
            if all(inner.startswith("__anon") for inner in scope[1:]):
                for owner in [scope[0], *aliases[scope[0]]]:
                    if DISTINCTIVE.match(owner) and not owner.startswith("_"):
                        yield ("field", f"{owner}::{name}"), ""
        elif (
            "_PP_" in name
            or name.startswith("_")
            and re.match("cuda/|nv/|thrust/|cub/", header)
        ):
            continue
        elif (scope == [""] or tag["kind"] == "enumerator") and DISTINCTIVE.match(name):
            yield ("symbol", name), ""


def read_release(label: str, folder: Path) -> Release:
    headers: dict[Path, str] = {}
    names: dict[Name, str] = {}
    for path in sorted(folder.rglob("*")):
        _, is_header, header = path.relative_to(folder).as_posix().partition("include/")
        if is_header and path.is_file() and not LEFT_OUT.search(header):
            headers[path] = header.removeprefix("cccl/")
        elif library := re.fullmatch(r"lib(?!OpenCL)([\w-]+)\.so[\d.]*", path.name):
            names["library", library[1]] = ""
        elif path.suffix == ".cmake" and path.is_file():
            targets = IMPORTED_TARGET.findall(path.read_text(errors="replace"))
            names |= {("target", target): "" for target in targets}
    # Users do not include the files that the standard library and its kin keep to themselves.
    names |= {
        ("header", header): "" for header in headers.values() if "/__" not in header
    }
    # Of several headers that declare a name, the one nearest to the top is the public one.
    found = sorted(
        declarations(headers), key=lambda pair: (-pair[1].count("/"), -len(pair[1]))
    )
    words: set[str] = set()
    for path, header in headers.items():
        code = COMMENT_OR_STRING.sub(" ", path.read_text(errors="replace"))
        own, top = set(re.findall(r"\w+", code)), header.split("/")[0]
        words |= own | {f"{top}::{word}" for word in own if top in NAMESPACES}
        names |= {("symbol", function): "" for function in EXPORTED.findall(code)}
    owners = {name.split("::")[0] for (kind, name), _ in found if kind == "field"}
    for path in folder.rglob("thrust/version.h"):
        if version := re.search(
            r"#define THRUST_VERSION (\d+)(\d{3})\d\d", path.read_text()
        ):
            is_cccl = not path.with_name("rocthrust_version.hpp").exists()
            label += f"={version[1]}.{int(version[2])}" if is_cccl else ""
    return Release(label, names | dict(found), words, owners)


Unpack = Callable[[Path], None]
Parts = dict[tuple[str, str], dict[str, Unpack]]  # by part and product, then by release


def cuda_parts(pypi: str) -> Parts:
    parts: Parts = {(part, "CUDA"): {} for part in CUDA_WHEELS}
    newest = {
        minor(version): file for version, file in wheels(pypi, "cuda-toolkit").items()
    }
    for release, file in newest.items():
        wheel = open_wheel(file)
        metadata = next(name for name in wheel.namelist() if name.endswith("/METADATA"))
        pins = re.findall(
            r"Dist: (nvidia-[\w-]+)\S*?[=>]=(\d[\d.]*\d)", wheel.read(metadata).decode()
        )
        for part, packages in CUDA_WHEELS.items():
            files = [
                [
                    file
                    for version, file in wheels(pypi, project).items()
                    if version.startswith(pin)
                ]
                for project, pin in dict(pins).items()
                if re.sub(r"^nvidia-|-cu\d+$", "", project) in packages
            ]
            if files and all(files):
                parts[part, "CUDA"][release] = partial(
                    unpack_wheels, [all[-1] for all in files]
                )
    for part, product in SEPARATE_WHEELS.items():
        every = wheels(pypi, f"nvidia-{part}-cu11") | wheels(
            pypi, f"nvidia-{part}-cu12"
        )
        versions = sorted(every, key=numbers)
        parts[part, product] = {
            minor(version): partial(unpack_wheels, [every[version]])
            for version in versions
            if numbers(version)[0] > 0
        }
    return parts


def rocm_parts(debian: str) -> Parts:
    parts: Parts = {(part, "ROCm"): {} for part in ROCM_DEBS}
    for suite in DEBIAN_SUITES:
        index = lzma.decompress(
            download(f"{debian}/dists/{suite}/main/binary-amd64/Packages.xz")
        )
        fields = r"^Package: (\S+)$.*?^Version: (\S+)$.*?^Filename: (\S+)$"
        listed = re.findall(fields, index.decode(), re.MULTILINE | re.DOTALL)
        packages = {
            name: (version, f"{debian}/{path}") for name, version, path in listed
        }
        for part, names in ROCM_DEBS.items():
            if found := [packages[name] for name in names if name in packages]:
                unpack = partial(unpack_debs, [url for _, url in found])
                parts[part, "ROCm"][minor(found[0][0])] = unpack
    return parts


def load(work: Path, part: str, label: str, unpack: Unpack) -> Release:
    folder, staging = work / f"{part}-{label}", work / f"{part}-{label}.new"
    if not folder.exists():
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        unpack(staging)
        staging.rename(folder)
    return read_release(label, folder)


def has(release: Release, entry: Name) -> bool | None:
    """Returns whether the release has the name, or None if its headers do not tell.

    Ctags misses declarations that macros make, so a name is absent only if the code agrees.
    """
    kind, name = entry
    if entry in release.names:
        return True
    if kind == "field":
        return False if name.split("::")[0] in release.owners else None
    if kind != "symbol" or name not in release.words:
        return False
    if "::" not in name:
        return True
    return False if name in DOCUMENTED_REMOVALS else None


def index_lines(parts: Parts, work: Path) -> Iterator[str]:
    yield "# Written by generate.py. Do not edit."
    taken: set[Name] = set()
    for (part, product), sources in parts.items():
        labels = sorted(sources, key=numbers)
        with ThreadPoolExecutor(4) as pool:
            loaded = pool.map(
                partial(load, work, part), labels, map(sources.__getitem__, labels)
            )
        releases = list(loaded)
        yield f"[part {part} {product} {' '.join(release.label for release in releases)}"
        headers = {
            name: header
            for release in releases
            for name, header in release.names.items()
        }
        groups = defaultdict(list)
        for name in sorted(headers.keys() - taken):
            answers = [has(release, name) for release in releases]
            held = [at for at, answer in enumerate(answers) if answer]
            first, last = held[0], held[-1]
            is_unsure = (
                None
                in answers[max(first - 1, 0) : first] + answers[last + 1 : last + 2]
            )
            # An intrinsic that leaves the headers has usually moved into the compiler.
            if not is_unsure and (answers[-1] or not name[1].startswith("_")):
                header = (
                    "" if re.search("/__|detail/", headers[name]) else headers[name]
                )
                groups[name[0], labels[first], labels[last], header].append(name[1])
        taken |= headers.keys()
        for group, names in sorted(groups.items()):
            yield f"[{' '.join(group).rstrip()}"
            yield from names


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--pypi", required=True, help="the URL of a Python package index"
    )
    parser.add_argument("--debian", required=True, help="the URL of a Debian mirror")
    parser.add_argument(
        "--work", required=True, type=Path, help="a folder to keep the headers in"
    )
    options = parser.parse_args()
    toolkits = {"rocm": rocm_parts(options.debian), "cuda": cuda_parts(options.pypi)}
    for toolkit, parts in toolkits.items():
        text = "".join(
            f"{line}\n" for line in index_lines(parts, options.work.resolve())
        )
        Path(__file__).with_name(f"{toolkit}.txt").write_text(text)


if __name__ == "__main__":
    main()
